package runs

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"catnap/guest/compare"
)

func textsIn(folder string) map[string]string {
	texts := map[string]string{}
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, _ error) error {
		if text, err := os.ReadFile(path); err == nil {
			texts[path] = string(text)
		}
		return nil
	})
	return texts
}

func TestTheReportedChangesTurnTheOldFilesIntoTheNew(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 3))
		folder := realPath(t.TempDir())
		texts, _ := os.CreateTemp(t.TempDir(), "")
		pick := func() string {
			return filepath.Join(folder, []string{"a", "b", "c"}[random.IntN(3)], []string{"", "x", "y"}[random.IntN(3)])
		}
		act := func(changes *Changes) {
			path := pick()
			changes.Note(path)
			switch random.IntN(5) {
			case 0:
				_ = os.Mkdir(path, 0o755)
			case 1:
				_ = os.Remove(path)
			case 2:
				to := pick()
				changes.NoteBelow(path, to)
				_ = os.Rename(path, to)
			default:
				_ = os.WriteFile(path, []byte("text"[:random.IntN(3)]), 0o644)
			}
		}
		for range 20 {
			act(NewChanges(folder, nil))
		}
		files, changes := textsIn(folder), NewChanges(folder, texts)
		for range 20 {
			act(changes)
		}
		_ = changes.Report(func(change compare.Change, both [2][]byte) error {
			old, wasFile := files[change.Path]
			if change.HasText && (old != string(both[0]) || wasFile && change.Change == "changed" && old == string(both[1])) {
				t.Fatalf("seed %d: %+v of %q has %q", seed, change, old, both)
			}
			if delete(files, change.Path); change.Change != "removed" && change.Type == "file" {
				text, _ := os.ReadFile(change.Path)
				files[change.Path] = string(text)
			}
			return nil
		})
		if wanted := textsIn(folder); !maps.Equal(files, wanted) {
			t.Fatalf("seed %d: %v, not %v", seed, files, wanted)
		}
	}
}
