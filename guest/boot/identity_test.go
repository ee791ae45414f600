package boot

import (
	"math/rand/v2"
	"os"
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

func TestOverwriteLeavesTheNewTextAlone(t *testing.T) {
	path := t.TempDir() + "/hostname"
	for _, text := range []string{"first\n", "other\n", "a longer one\n", "a\n"} {
		if err := overwrite(path, text, 0o644); err != nil {
			t.Fatal(err)
		}
		if found, _ := os.ReadFile(path); string(found) != text {
			t.Errorf("wrote %q and found %q", text, found)
		}
	}
}
