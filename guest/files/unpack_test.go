package files

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"catnap/guest/fault"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectCode(t *testing.T, err error, code string) {
	t.Helper()
	if err == nil || fault.Of(err).Code != code {
		t.Fatalf("got %.200v, want %s", err, code)
	}
}

func targetAt(t *testing.T, path string) Target {
	me, err := user.Current()
	must(t, err)
	return Target{Path: path, User: me.Username, Sudo: true}
}

// survey describes all that is below a folder, other than the subfolder at except.
func survey(t *testing.T, root, except string) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if path == except {
			return fs.SkipDir
		} else if path == root || err != nil {
			return err
		}
		info, err := entry.Info()
		must(t, err)
		content, modified := []byte{}, info.ModTime().Unix()
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		} else if !info.IsDir() {
			var link string
			link, err = os.Readlink(path)
			content, modified = []byte(link), 0
		}
		found[path[len(root)+1:]] = fmt.Sprintf("%v %d %d %s", info.Mode(), info.Sys().(*syscall.Stat_t).Nlink, modified, content)
		return err
	}))
	return found
}

// archiveOf fills each file with as many "x" as its size.
func archiveOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range headers {
		must(t, archive.WriteHeader(&header))
		_, err := archive.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

func TestNoArchiveChangesAnythingOutsideItsFolder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	// Deep, so that even an entry that did get out would stay in the test's own folder.
	top := t.TempDir()
	root, outside := top+"/1/2/3/4/root", top+"/1/2/3/4/outside"
	must(t, os.MkdirAll(root, 0o755))
	must(t, os.Mkdir(outside, 0o755))
	must(t, os.WriteFile(outside+"/a", []byte("kept"), 0o644))
	before, accepted := survey(t, top, root), 0
	randomName := func() string {
		return pick("", "", "", "", "a/", "b/", "old/", "a/../", "../", "b/../../outside/", outside+"/") + pick("a", "a", "b", "b", "old", ".", "..")
	}
	for round := range 600 {
		must(t, os.Symlink(outside+pick("", "/a"), root+"/old"))
		var headers []tar.Header
		for range 1 + random.IntN(4) {
			header := tar.Header{Name: randomName(), Mode: 0o700, Typeflag: []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink}[random.IntN(4)]}
			switch header.Typeflag {
			case tar.TypeReg:
				header.Size = 3
			case tar.TypeSymlink:
				header.Linkname = pick(outside, "../outside") + pick("", "/a", "/new")
			case tar.TypeLink:
				header.Linkname = pick(randomName(), "old/a", "a/a", "../outside/a")
			}
			headers = append(headers, header)
		}
		if err := Unpack(targetAt(t, root), bytes.NewReader(archiveOf(t, headers...))); err == nil {
			accepted++
		} else if fault.Of(err).Code == fault.Failed {
			t.Fatalf("round %d: an error without a code: %v", round, err)
		}
		if after := survey(t, top, root); !maps.Equal(before, after) {
			t.Fatalf("round %d: %+v\nturned %q\ninto %q", round, headers, before, after)
		}
		entries, err := os.ReadDir(root)
		must(t, err)
		for _, entry := range entries {
			must(t, os.RemoveAll(root+"/"+entry.Name()))
		}
	}
	if accepted < 30 {
		t.Fatalf("only %d archives were accepted, which proves little", accepted)
	}
}

func fillAtRandom(t *testing.T, random *rand.Rand, root string) {
	folders, regular := []string{root}, []string{}
	for i := range 25 {
		name := []string{"a", ".b c", "é\n", "\xff", strings.Repeat("long", 30)}[random.IntN(5)]
		path := fmt.Sprint(folders[random.IntN(len(folders))], "/", name, i)
		switch kind := random.IntN(5); {
		case kind == 0:
			must(t, os.Mkdir(path, 0o700))
			folders = append(folders, path)
		case kind == 1:
			must(t, os.Symlink([]string{".", "../missing", root}[random.IntN(3)], path))
		case kind == 2 && len(regular) > 0:
			must(t, os.Link(regular[random.IntN(len(regular))], path))
		default:
			must(t, os.WriteFile(path, bytes.Repeat([]byte(path), []int{0, 1, 2000}[random.IntN(3)]), 0o600))
			regular = append(regular, path)
		}
	}
	for _, path := range append(regular, folders[1:]...) {
		must(t, os.Chmod(path, 0o700|fs.FileMode(random.UintN(0o100))))
		must(t, os.Chtimes(path, time.Time{}, time.Unix(random.Int64N(2e9), random.Int64N(1e9))))
	}
}

func TestPackThenUnpackGivesTheSameFolder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 16 {
		from, to := t.TempDir(), t.TempDir()+"/new/folder"
		fillAtRandom(t, random, from)
		var archive bytes.Buffer
		if round%2 == 0 {
			must(t, Pack(targetAt(t, from), nil, &archive))
		} else {
			zipped := gzip.NewWriter(&archive)
			must(t, Pack(targetAt(t, from), nil, zipped))
			must(t, zipped.Close())
		}
		must(t, Unpack(targetAt(t, to), &archive))
		if want, got := survey(t, from, ""), survey(t, to, ""); !maps.Equal(want, got) {
			t.Fatalf("round %d: packed %.200q\nand unpacked %.200q", round, want, got)
		}
	}
}

func TestACutArchiveIsRefusedAndLeavesNoFileHalfWritten(t *testing.T) {
	for _, name := range []string{"old", "new"} {
		root, archive := t.TempDir(), archiveOf(t, tar.Header{Name: name, Size: 1024, Mode: 0o644})
		must(t, os.WriteFile(root+"/old", []byte("kept"), 0o644))
		before := survey(t, root, "")
		for size := 0; size < 512+1024; size += 59 {
			expectCode(t, Unpack(targetAt(t, root), bytes.NewReader(archive[:size])), fault.Invalid)
			if after := survey(t, root, ""); !maps.Equal(before, after) {
				t.Fatalf("%d bytes of %s left %q", size, name, after)
			}
		}
	}
}

func TestANameLongerThanAnyPathIsRefusedBeforeItsFoldersAreMade(t *testing.T) {
	root := t.TempDir()
	archive := archiveOf(t, tar.Header{Name: strings.Repeat("a/", 3000) + "b"})
	expectCode(t, Unpack(targetAt(t, root), bytes.NewReader(archive)), fault.Invalid)
	if entries, err := os.ReadDir(root); err != nil || len(entries) != 0 {
		t.Fatalf("it left %v, %v", entries, err)
	}
}

func TestTheLastEntryForAFolderGivesItsMode(t *testing.T) {
	root := t.TempDir()
	archive := archiveOf(t, tar.Header{Name: "a/", Mode: 0o777}, tar.Header{Name: "a/", Mode: 0o700})
	must(t, Unpack(targetAt(t, root), bytes.NewReader(archive)))
	if got := survey(t, root, "")["a"]; !strings.HasPrefix(got, "drwx------") {
		t.Fatalf("the folder is %s", got)
	}
}
