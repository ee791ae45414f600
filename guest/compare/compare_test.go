package compare

import (
	"fmt"
	"maps"
	"math/rand"
	"os"
	"path"
	"testing"
)

// randomTree returns each path's text, or "/" for a folder.
func randomTree(t *testing.T, random *rand.Rand) (string, map[string]string) {
	root, content := t.TempDir(), map[string]string{}
	for range random.Intn(12) {
		name := ""
		for range 1 + random.Intn(3) {
			name += "/" + string(rune('a'+random.Intn(2)))
		}
		text := fmt.Sprint(random.Intn(2))
		if os.MkdirAll(path.Dir(root+name), 0o755) == nil && os.WriteFile(root+name, []byte(text), 0o644) == nil {
			content[name] = text
			for folder := path.Dir(name); folder != "/"; folder = path.Dir(folder) {
				content[folder] = "/"
			}
		}
	}
	return root, content
}

func TestTheChangesTurnOneTreeIntoTheOther(t *testing.T) {
	for seed := range int64(100) {
		random := rand.New(rand.NewSource(seed))
		first, content := randomTree(t, random)
		second, wanted := randomTree(t, random)
		walk := Walk{Trees: [2]Tree{{Root: first}, {Root: second}}, Only: "/", MaxTextBytes: 10, Report: func(c Change, texts [2][]byte) error {
			old, existed := content[c.Path]
			if old == wanted[c.Path] || existed == (c.Change == "added") || c.HasText && string(texts[1]) != wanted[c.Path] {
				t.Errorf("seed %d: %+v is no such change", seed, c)
			}
			if content[c.Path] = wanted[c.Path]; c.Change == "removed" {
				delete(content, c.Path)
			}
			return nil
		}}
		if err := walk.Run(); err != nil || !maps.Equal(content, wanted) {
			t.Fatalf("seed %d: %v; the changes give %v, not %v", seed, err, content, wanted)
		}
	}
}

func TestAnyNameOfAProcessIsRead(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 500 {
		name := ""
		for range random.Intn(8) {
			name += []string{"a", " ", "(", ")", ") ", " (", "\n"}[random.Intn(7)]
		}
		got, isUsers := parseStat("42 (" + name + ") S 1 42 42 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 777 1000 3 0\n")
		if !isUsers || got != (Resident{42, 777, name, 3 * 4096}) {
			t.Fatalf("%q was read as %+v", name, got)
		}
	}
}
