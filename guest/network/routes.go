package network

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
)

var ownAddresses = []netip.Addr{netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("fd63:6174:6e70::1")}

var kernelSettings = map[string]string{
	"ipv6/conf/dummy0/router_solicitations": "0",
	// As in a container, since images that do not run as root listen on port 80.
	"ipv4/ip_unprivileged_port_start": "0",
	// The default for a small guest is a few thousand, which a load test on loopback would use up.
	"netfilter/nf_conntrack_max":                   "262144",
	"netfilter/nf_conntrack_tcp_timeout_time_wait": "10",
}

// addRoutes makes every address routable, through a device that leads nowhere. It returns the device's index.
func addRoutes() (int, error) {
	for name, value := range kernelSettings {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
			return 0, err
		}
	}
	device, err := net.InterfaceByName("dummy0")
	if err != nil {
		return 0, err
	}
	index := native(device.Index)
	// The route's MTU sets the size of segments, also of those that are redirected to loopback.
	messages := []message{{syscall.RTM_SETLINK, syscall.NLM_F_ACK, slices.Concat(
		native(0), index, native(syscall.IFF_UP), native(syscall.IFF_UP),
		text(syscall.IFLA_IFNAME, "catnap0"), attribute(syscall.IFLA_MTU, native(65520)),
	)}}
	for _, address := range ownAddresses {
		family := byte(syscall.AF_INET6)
		if address.Is4() {
			family = syscall.AF_INET
		}
		messages = append(messages,
			creating(syscall.RTM_NEWADDR, []byte{family, byte(address.BitLen()), syscall.IFA_F_NODAD, 0}, index,
				attribute(syscall.IFA_LOCAL, address.AsSlice())),
			creating(syscall.RTM_NEWROUTE,
				[]byte{family, 0, 0, 0, syscall.RT_TABLE_MAIN, syscall.RTPROT_BOOT, syscall.RT_SCOPE_LINK, syscall.RTN_UNICAST},
				native(0), attribute(syscall.RTA_OIF, index)),
		)
	}
	return device.Index, tell(syscall.NETLINK_ROUTE, messages...)
}
