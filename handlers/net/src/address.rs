//! Which addresses only a rule that names them can open.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Whether `ip` belongs to this machine or to a private network, or to no host at all.
pub(crate) fn is_private(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => is_private_v4(ip),
        IpAddr::V6(ip) => is_private_v6(ip),
    }
}

fn is_private_v4(ip: Ipv4Addr) -> bool {
    ip.is_loopback()
        || ip.is_private()
        || ip.is_link_local()
        || matches!(
            ip.octets(),
            // "This network"; carrier-grade NAT, as many VPNs use; the IETF's own; multicast and up.
            [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [224..=255, ..]
            // Azure's agent, which is public only by its number.
            | [168, 63, 129, 16]
        )
}

fn is_private_v6(ip: Ipv6Addr) -> bool {
    let inner = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_private_v4(inner(high, low))
        }
        // Teredo does too, in disguise.
        [0x2001, 0, ..] => true,
        [first, ..] => !(0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::is_private;

    #[test]
    fn every_way_to_this_machine_or_its_network_is_private() {
        let private = "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 \
            192.168.1.1 169.254.169.254 100.64.0.1 100.100.100.200 192.0.0.192 168.63.129.16 \
            224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 fe80::1 \
            fc00::1 fd00:ec2::254 fec0::1 ff02::1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1";
        let public = "192.0.2.1 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 223.255.255.255 \
            2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201 2002:c000:201::";
        for (addresses, expected) in [(private, true), (public, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_private(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
