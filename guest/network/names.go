package network

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"sync"
)

const (
	// 198.18.1.0, in a range that is set aside for benchmarks and so is in use nowhere.
	firstAddress = 198<<24 | 18<<16 | 1<<8
	maxNames     = 1 << 14
	ttlSeconds   = 60
)

// names gives each name an address of its own. When they run out, the oldest is given to the next name.
type names struct {
	mutex  sync.Mutex
	slots  map[string]uint32
	bySlot map[uint32]string
	next   uint32
}

func newNames() *names { return &names{slots: map[string]uint32{}, bySlot: map[uint32]string{}} }

func (n *names) addressOf(name string) []byte {
	if name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return []byte{127, 0, 0, 1}
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	slot, known := n.slots[name]
	// An address that is about to be given away is not given out again.
	if !known || (slot-n.next)%maxNames < maxNames/2 {
		slot, n.next = n.next, (n.next+1)%maxNames
		if last := n.bySlot[slot]; n.slots[last] == slot {
			delete(n.slots, last)
		}
		n.slots[name], n.bySlot[slot] = slot, name
	}
	return binary.BigEndian.AppendUint32(nil, firstAddress+slot)
}

// nameOf returns "" for an address that no look-up gave.
func (n *names) nameOf(address netip.Addr) string {
	if !address.Is4() {
		return ""
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.bySlot[binary.BigEndian.Uint32(address.AsSlice())-firstAddress]
}

// answer returns the reply to a DNS query, or nil for bytes that are none. A name has no record but its address.
func (n *names) answer(query []byte) []byte {
	const headerBytes, typeAddress, classInternet, noSuchName = 12, 1, 1, 3
	if len(query) < headerBytes || query[2]&0xf8 != 0 || binary.BigEndian.Uint16(query[4:]) != 1 {
		return nil
	}
	var labels []string
	end := headerBytes
	for ; end < len(query) && query[end] != 0; end += 1 + int(query[end]) {
		if query[end] > 63 || end+1+int(query[end]) > len(query) {
			return nil
		}
		labels = append(labels, string(query[end+1:end+1+int(query[end])]))
	}
	if end += 5; end > len(query) || end > headerBytes+255+4 {
		return nil
	}
	reply := append([]byte{query[0], query[1], 0x84 | query[2]&1, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[headerBytes:end]...)
	if !isHostName(labels) {
		reply[3] |= noSuchName
	} else if binary.BigEndian.Uint32(query[end-4:]) == typeAddress<<16|classInternet {
		reply[7] = 1
		reply = append(reply, 0xc0, headerBytes, 0, typeAddress, 0, classInternet, 0, 0, 0, ttlSeconds, 0, 4)
		reply = append(reply, n.addressOf(strings.ToLower(strings.Join(labels, ".")))...)
	}
	return reply
}

// isHostName takes the names that hostd takes, less those that are reserved never to resolve.
func isHostName(labels []string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	last := ""
	for _, last = range labels {
		if strings.Trim(last, allowed) != "" {
			return false
		}
	}
	return strings.Trim(last, "0123456789") != "" && !strings.EqualFold(last, "invalid")
}
