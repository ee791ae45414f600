package network

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
)

func attribute(kind uint16, parts ...[]byte) []byte {
	payload := slices.Concat(parts...)
	out := binary.NativeEndian.AppendUint16(nil, uint16(4+len(payload)))
	out = append(binary.NativeEndian.AppendUint16(out, kind), payload...)
	return append(out, make([]byte, -len(out)&3)...)
}

func nested(kind uint16, parts ...[]byte) []byte {
	return attribute(kind|syscall.NLA_F_NESTED, parts...)
}

func text(kind uint16, value string) []byte { return attribute(kind, []byte(value+"\x00")) }

func native(value int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(value)) }

type message struct {
	kind, flags uint16
	body        []byte
}

func creating(kind uint16, parts ...[]byte) message {
	return message{kind, syscall.NLM_F_ACK | syscall.NLM_F_CREATE | syscall.NLM_F_APPEND, slices.Concat(parts...)}
}

// tell sends the messages in one datagram, and waits for the answer to each that asks for one.
func tell(protocol int, messages ...message) error {
	socket, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	var datagram []byte
	awaited := 0
	for position, m := range messages {
		datagram = append(datagram, native(syscall.NLMSG_HDRLEN+len(m.body))...)
		datagram = binary.NativeEndian.AppendUint16(datagram, m.kind)
		datagram = binary.NativeEndian.AppendUint16(datagram, m.flags|syscall.NLM_F_REQUEST)
		datagram = slices.Concat(datagram, native(position), native(0), m.body)
		if m.flags&syscall.NLM_F_ACK != 0 {
			awaited++
		}
	}
	if err := syscall.Sendto(socket, datagram, 0, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK}); err != nil {
		return err
	}
	for answer := make([]byte, 8192); awaited > 0; awaited-- {
		if _, err := syscall.Read(socket, answer); err != nil {
			return err
		}
		if code := int32(binary.NativeEndian.Uint32(answer[syscall.NLMSG_HDRLEN:])); code != 0 {
			return fmt.Errorf("netlink message %d: %w", binary.NativeEndian.Uint32(answer[8:]), syscall.Errno(-code))
		}
	}
	return nil
}
