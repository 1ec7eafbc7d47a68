"""A small internet, in the network and mount namespaces that this runs in. It ends with its input.

Its arguments are a folder, a certificate and a key. It serves FOLDER/www/HOST, and logs each thing
that reaches it to FOLDER/internet.log.
"""

import base64
import fcntl
import http.server
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
from pathlib import Path

FOLDER, CERTIFICATE, KEY = map(Path, sys.argv[1:])
PUBLIC, PROXY, PRIVATE, LINK_LOCAL = "203.0.113.10", "203.0.113.20", "10.9.8.7", "169.254.9.9"
ADDRESSES = {
    "intranet.test": [[PRIVATE]],
    "loopback.test": [["127.0.0.1"]],
    "link.test": [[LINK_LOCAL]],
    "mixed.test": [[PRIVATE, PUBLIC]],
    # The first answer, and all later ones.
    "rebind.test": [[PUBLIC], [PRIVATE]],
    "far.test": [[]],
}


def log(line):
    with open(FOLDER / "internet.log", "a") as file:
        print(line, file=file)


def set_up():
    set_flags, set_address = 0x8914, 0x8916
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", 1))
        for index, address in enumerate([PUBLIC, PROXY, PRIVATE, LINK_LOCAL]):
            request = struct.pack(
                "16sH2x4s16x", b"lo:%d" % index, socket.AF_INET, socket.inet_aton(address)
            )
            fcntl.ioctl(control, set_address, request)
    (FOLDER / "resolv.conf").write_text(f"nameserver {PUBLIC}\n")
    subprocess.run(["mount", "--bind", FOLDER / "resolv.conf", "/etc/resolv.conf"], check=True)


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, reply_by = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, addresses = ".".join(labels), []
        if query[at + 1 : at + 3] == b"\0\1":
            log(f"look up {name}")
            answers = ADDRESSES.get(name, [[PUBLIC]])
            addresses = answers.pop(0) if len(answers) > 1 else answers[0]
        records = [
            struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(it) for it in addresses
        ]
        head = query[:2] + struct.pack("!5H", 0x8180, 1, len(records), 0, 0)
        reply_by.sendto(head + query[12 : at + 5] + b"".join(records), self.client_address)


class Web(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        here, host = self.connection.getsockname()[0], self.headers["Host"]
        log(f"{here} {host}{self.path} {self.headers.get('Authorization', '')}".strip())
        self.directory = FOLDER / "www" / host
        if ".git/" in self.path:
            self.git()
        elif self.path == "/endless":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nstart\n")
            self.rfile.read()
        elif self.path.startswith("/redirect?"):
            location = self.path.partition("?")[2].encode()
            self.wfile.write(
                b"HTTP/1.1 302 Found\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n" % location
            )
        elif self.path == "/where":
            self.reply(f"{here} {self.headers.get('Authorization', '')}".strip().encode())
        else:
            super().do_GET()

    do_POST = do_GET

    def reply(self, body):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def git(self):
        path, _, query = self.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.run(
            ["git", "http-backend"], env=variables, input=body, capture_output=True
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n%s\r\n\r\n%s" % (len(body), head, body)
        )


class Proxy(Web):
    """A company's proxy. It wants a password, and knows names that the resolver does not."""

    def is_let_in(self):
        is_known = (
            self.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()
        )
        log(f"proxy {self.command} {self.path}")
        if not is_known:
            self.send_error(407)
        return is_known

    def do_GET(self):
        if self.is_let_in():
            self.reply(b"by proxy")

    def do_CONNECT(self):
        if not self.is_let_in():
            return
        far = socket.create_connection((PUBLIC, 443))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=copy, args=(far, self.connection), daemon=True).start()
        copy(self.connection, far)


def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        # Its parent would look up the machine's name.
        socketserver.TCPServer.server_bind(self)

    def handle_error(self, *_):
        pass


set_up()
secure = Server(("", 443), Web)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(CERTIFICATE, KEY)
secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
others = [Server(("", 80), Web), Server(("127.0.0.1", 5432), Web), Server((PROXY, 3128), Proxy)]
for server in [secure, *others, socketserver.UDPServer((PUBLIC, 53), Names)]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("up", flush=True)
sys.stdin.read()
