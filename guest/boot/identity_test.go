package boot

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestHostsKeepTheUsersLinesThroughAnyNumberOfForks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"10.0.0.1 db\n", "# a comment\n", "\n", "127.0.0.1 localhost other\n", "::2 b\r\n"}
	for range 200 {
		added := ""
		for range random.IntN(5) {
			added += pieces[random.IntN(len(pieces))]
		}
		hosts := withHostname(withHostname(withHostname("", "first")+added, "second"), "third")
		if want := withHostname("", "third") + added; hosts != want || strings.Count(hosts, "127.0.1.1") != 1 {
			t.Fatalf("got %q, want %q", hosts, want)
		}
	}
}
