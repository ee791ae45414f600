package network

import (
	"cmp"
	"net"
	"syscall"
	"time"
)

// listenForQueries returns a socket that tells which address each query came to.
func listenForQueries(family string) (*net.UDPConn, error) {
	socket, err := net.ListenUDP("udp"+family, &net.UDPAddr{Port: agentPort})
	if err != nil {
		return nil, err
	}
	level, option := syscall.IPPROTO_IP, syscall.IP_PKTINFO
	if family == "6" {
		level, option = syscall.IPPROTO_IPV6, syscall.IPV6_RECVPKTINFO
	}
	raw, _ := socket.SyscallConn() // fails only for a nil socket
	var refusal error
	err = raw.Control(func(descriptor uintptr) { refusal = syscall.SetsockoptInt(int(descriptor), level, option, 1) })
	return socket, cmp.Or(err, refusal)
}

// anyDevice drops the device from a query's in_pktinfo or in6_pktinfo, and leaves its address.
func anyDevice(info []byte, isIPv4 bool) []byte {
	start := syscall.SizeofCmsghdr
	if !isIPv4 {
		start += net.IPv6len
	}
	if len(info) >= start+4 {
		clear(info[start : start+4])
	}
	return info
}

// resolve answers from the address that a query was redirected to, or the kernel would not undo the redirection.
func resolve(socket *net.UDPConn, known *names) {
	for query, info := make([]byte, 1500), make([]byte, 64); ; {
		count, infoBytes, _, asker, err := socket.ReadMsgUDPAddrPort(query, info)
		if err != nil {
			time.Sleep(retryPause)
		} else if reply := known.answer(query[:count]); reply != nil {
			_, _, _ = socket.WriteMsgUDPAddrPort(reply, anyDevice(info[:infoBytes], asker.Addr().Is4()), asker) // the asker tries again
		}
	}
}
