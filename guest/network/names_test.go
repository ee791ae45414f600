package network

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func queryFor(name string, kind byte) []byte {
	query := []byte{0xbe, 0xef, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0}
	for label := range strings.SplitSeq(name, ".") {
		query = append(append(query, byte(len(label))), label...)
	}
	return append(query, 0, 0, kind, 0, 1)
}

func lookUp(known *names, name string) netip.Addr {
	reply := known.answer(queryFor(name, 1))
	return netip.AddrFrom4([4]byte(reply[len(reply)-4:]))
}

func TestAnAddressLeadsBackToItsName(t *testing.T) {
	random, known := rand.New(rand.NewPCG(1, 2)), newNames()
	for range 3 * maxNames {
		name := fmt.Sprintf("Host-%d.test", random.IntN(2*maxNames))
		address := lookUp(known, name)
		if got := known.nameOf(address); got != strings.ToLower(name) || lookUp(known, strings.ToUpper(name)) != address {
			t.Fatalf("%s has %s, which leads to %q", name, address, got)
		}
	}
	if len(known.slots) > maxNames || known.nameOf(netip.MustParseAddr("8.8.8.8")) != "" {
		t.Fatalf("%d names are kept, or a real address has one", len(known.slots))
	}
}

func TestOnlyHostNamesHaveAnAddress(t *testing.T) {
	for name, code := range map[string]byte{"a.test": 0, "a b.test": 3, "10.0.0.1": 3, "a.INVALID": 3} {
		if reply := newNames().answer(queryFor(name, 28)); reply[3]&15 != code || reply[7] != 0 {
			t.Errorf("%s: %x", name, reply)
		}
	}
}

func TestADamagedQueryGetsNoReplyOrOneWithItsID(t *testing.T) {
	random, known := rand.New(rand.NewPCG(3, 4)), newNames()
	for range 50_000 {
		query := queryFor("some.name.test", 1)
		query[random.IntN(len(query))] = byte(random.IntN(256))
		query = query[:len(query)-random.IntN(2)*random.IntN(len(query))]
		if reply := known.answer(query); reply != nil && (reply[0] != query[0] || reply[1] != query[1]) {
			t.Fatalf("%x was answered with %x", query, reply)
		}
	}
}
