// Package network gives a guest without a network card its connections, as streams to and from hostd.
package network

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"catnap/guest/channel"
	"catnap/guest/fault"
)

// For TCP and for DNS. It is above the ports that the kernel hands out.
const agentPort = 65053

var loopbacks = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}

// destination mirrors GuestDestination in hostd/channel/guest-replies.ts.
type destination struct {
	Host string `json:"host"`
	Port uint16 `json:"port"`
}

// Start makes every outbound connection a stream on the link.
func Start(link *channel.Link) error {
	device, err := addRoutes()
	if err != nil {
		return err
	}
	known := newNames()
	// On every address, since what a container sends is redirected to that of its bridge.
	for _, family := range []string{"4", "6"} {
		connections, err := net.ListenTCP("tcp"+family, &net.TCPAddr{Port: agentPort})
		if err != nil {
			return err
		}
		queries, err := listenForQueries(family)
		if err != nil {
			return err
		}
		go accept(connections, known, link)
		go resolve(queries, known)
	}
	return redirect(device)
}

// NameResolver keeps a file that the user has written. Any address would do, since every query is redirected.
func NameResolver() error {
	if _, err := os.Lstat("/etc/resolv.conf"); err == nil {
		return nil
	}
	return os.WriteFile("/etc/resolv.conf", []byte("nameserver 198.18.0.2\n"), 0o644)
}

// The sockets fail only when the guest is short of memory or descriptors, which passes.
const retryPause = 10 * time.Millisecond

func accept(listener *net.TCPListener, known *names, link *channel.Link) {
	for {
		connection, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(retryPause)
			continue
		}
		wanted, err := originalDestination(connection)
		if err != nil || wanted.Addr().IsLoopback() {
			connection.Close()
			continue
		}
		target := destination{Host: known.nameOf(wanted.Addr()), Port: wanted.Port()}
		if target.Host == "" {
			target.Host = wanted.Addr().String()
		}
		head, _ := json.Marshal(target) // a string and a number
		go link.Open(append(binary.LittleEndian.AppendUint32(nil, uint32(len(head))), head...)).Splice(connection)
	}
}

func originalDestination(connection *net.TCPConn) (netip.AddrPort, error) {
	const option = 80 // SO_ORIGINAL_DST
	level, start, end := syscall.SOL_IPV6, 8, 24
	if connection.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
		level, start, end = syscall.SOL_IP, 4, 8
	}
	raw, err := connection.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var found [syscall.SizeofSockaddrInet6]byte
	var errno syscall.Errno
	length := uint32(len(found))
	err = raw.Control(func(socket uintptr) {
		_, _, errno = syscall.Syscall6(syscall.SYS_GETSOCKOPT, socket, uintptr(level), option,
			uintptr(unsafe.Pointer(&found)), uintptr(unsafe.Pointer(&length)), 0)
	})
	if errno != 0 {
		err = errno
	}
	address, _ := netip.AddrFromSlice(found[start:end]) // it has one of the two lengths
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(found[2:])), err
}

// Dial connects to a port of this guest. A server on "localhost" may listen on either loopback address.
func Dial(port uint16) (*net.TCPConn, error) {
	for _, loopback := range loopbacks {
		connection, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback, port)))
		if err == nil {
			return connection, nil
		} else if loopback.Is4() && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, err
		}
	}
	return nil, fault.New(fault.PortClosed, "nothing listens on port %d in the sandbox", port)
}
