# Tries each ACTION=TARGET among the arguments, and prints whether it worked.
attempt() {
    case $1 in
    read) cat "$2" ;;
    list) ls -A "${2%/*}" | grep -Fx "${2##*/}" ;;
    write) : >>"$2" ;;
    run) env "$2" ;;
    scratch) mktemp ;;
    tcp) : <>"/dev/tcp/127.0.0.1/$2" ;;
    signal) kill -0 "$2" ;;
    env) printenv "$2" ;;
    ask)
        echo "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$2\"}" >&"$TENURE_FD"
        head -n 1 <&"$TENURE_FD" | grep result
        ;;
    esac
}

for probe; do
    if (attempt "${probe%%=*}" "${probe#*=}") >/dev/null 2>&1; then
        echo "yes $probe"
    else
        echo "no $probe"
    fi
done
