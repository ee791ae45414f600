package network

import (
	"encoding/binary"
	"slices"
	"syscall"
)

// From linux/netfilter/nf_tables.h. The small numbers further down are its attributes' positions.
const (
	subsystem                     = 10
	batchBegin, batchEnd          = 16, 17
	newTable, newChain, newRule   = 0, 3, 6
	familyInet                    = 1
	hookPrerouting, hookOutput    = 0, 3
	hookPostrouting               = 4
	fibDevice, fibByDestination   = 1, 2
	metaOutputDevice, metaL4Proto = 5, 16
	transportHeader               = 2
	verdictRegister, dataRegister = 0, 1
	verdictDrop                   = 0
)

const table = "catnap"

func number(kind uint16, value int32) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, uint32(value)))
}

func port(value uint16) []byte { return binary.BigEndian.AppendUint16(nil, value) }

func expression(name string, fields ...[]byte) []byte {
	return nested(1, text(1, name), nested(2, fields...))
}

func equals(value []byte) []byte {
	return expression("cmp", number(1, dataRegister), number(2, 0), nested(3, attribute(1, value)))
}

func metaIs(key int32, value []byte) []byte {
	return slices.Concat(expression("meta", number(1, dataRegister), number(2, key)), equals(value))
}

func change(kind uint16, fields ...[]byte) message {
	return creating(subsystem<<8|kind, []byte{familyInet, 0, 0, 0}, text(1, table), slices.Concat(fields...))
}

func chain(name, kind string, hook, priority int32) message {
	return change(newChain, text(3, name), nested(4, number(1, hook), number(2, priority)), text(7, kind))
}

// redirect sends the agent all TCP and DNS that is bound for the device, also that of containers. The rest is
// dropped, so that its sender gets an error at once. This is plumbing and no wall: the policy is hostd's.
func redirect(device int) error {
	rule := func(chain string, expressions ...[]byte) message {
		isOutbound := metaIs(metaOutputDevice, native(device))
		if chain == "prerouting" {
			route := expression("fib", number(1, dataRegister), number(2, fibDevice), number(3, fibByDestination))
			isOutbound = slices.Concat(route, equals(native(device)))
		}
		return change(newRule, text(2, chain), nested(4, isOutbound, slices.Concat(expressions...)))
	}
	toAgent := slices.Concat(
		expression("immediate", number(1, dataRegister), nested(2, attribute(1, port(agentPort)))),
		expression("redir", number(1, dataRegister)),
	)
	destinationPort := expression("payload", number(1, dataRegister), number(2, transportHeader), number(3, 2), number(4, 2))
	drop := expression("immediate", number(1, verdictRegister), nested(2, nested(2, number(1, verdictDrop))))
	isTCP := metaIs(metaL4Proto, []byte{syscall.IPPROTO_TCP})
	isDNS := slices.Concat(metaIs(metaL4Proto, []byte{syscall.IPPROTO_UDP}), destinationPort, equals(port(53)))
	batch := append([]byte{0, 0}, port(subsystem)...)
	return tell(syscall.NETLINK_NETFILTER,
		message{kind: batchBegin, body: batch},
		change(newTable),
		chain("output", "nat", hookOutput, -100),
		chain("prerouting", "nat", hookPrerouting, -100),
		chain("postrouting", "filter", hookPostrouting, 0),
		rule("output", isTCP, toAgent),
		rule("output", isDNS, toAgent),
		rule("prerouting", isTCP, toAgent),
		rule("prerouting", isDNS, toAgent),
		rule("postrouting", drop),
		message{kind: batchEnd, body: batch},
	)
}
