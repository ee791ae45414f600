package files

import (
	"archive/tar"
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"catnap/guest/fault"
)

func errorOf(_ Progress, err error) error { return err }

func TestRepeatedAndCutPartsMakeTheWholeFileWhichShowsOnlyAtTheEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	s, root := NewUploads(), t.TempDir()
	must(t, os.WriteFile(root+"/file", []byte("old"), 0o600))
	for round := range 2 * maxUploads {
		id, want, before := strconv.Itoa(round), make([]byte, random.IntN(200)), survey(t, root, "")
		_, _ = rand.NewChaCha8([32]byte{byte(round)}).Read(want) // never fails
		must(t, errorOf(s.Begin(id, targetAt(t, root+"/file"), nil, false)))
		for received := 0; received < len(want); {
			expectCode(t, errorOf(s.Put(id, int64(received+1), strings.NewReader("hole"))), fault.Invalid)
			expectCode(t, errorOf(s.Complete(id, int64(len(want)))), fault.Invalid)
			start := max(0, received-random.IntN(30))
			end, ending := min(len(want), start+random.IntN(60)), []error{io.EOF, io.ErrUnexpectedEOF}[random.IntN(2)]
			_, err := s.Put(id, int64(start), io.MultiReader(bytes.NewReader(want[start:end]), iotest.ErrReader(ending)))
			received = max(received, end)
			if progress, _ := s.Get(id); (err == nil) != (ending == io.EOF) || progress != (Progress{id, int64(received)}) {
				t.Fatalf("round %d: %+v and %v after %d bytes", round, progress, err, received)
			}
		}
		if during := survey(t, root, ""); !maps.Equal(before, during) {
			t.Fatalf("round %d: an unfinished upload shows: %q", round, during)
		}
		must(t, errorOf(s.Complete(id, int64(len(want)))))
		if after := survey(t, root, ""); len(after) != 1 || !strings.HasPrefix(after["file"], "-rw-------") || !strings.HasSuffix(after["file"], " "+string(want)) {
			t.Fatalf("round %d: the folder has %q, want %q", round, after, want)
		}
		expectCode(t, errorOf(s.Get(id)), fault.UploadNotFound)
	}
}

func TestAnAbortedUploadLeavesNothingAndFreesItsPlace(t *testing.T) {
	s, root := NewUploads(), t.TempDir()
	target := targetAt(t, root+"/new/file")
	for id := range maxUploads {
		must(t, errorOf(s.Begin(strconv.Itoa(id), target, nil, false)))
		must(t, errorOf(s.Put(strconv.Itoa(id), 0, strings.NewReader("part"))))
	}
	expectCode(t, errorOf(s.Begin("extra", target, nil, false)), fault.Busy)
	for id, u := range maps.Clone(s.open) {
		file := u.draft.file
		must(t, s.Abort(id))
		expectCode(t, errorOf(s.Complete(id, 4)), fault.UploadNotFound)
		if file.Close() == nil {
			t.Fatal("the draft was still open")
		}
	}
	must(t, errorOf(s.Begin("extra", target, nil, false)))
	must(t, s.Abort("extra"))
	if left := survey(t, root, ""); len(left) != 0 {
		t.Fatalf("left %q", left)
	}
}

func TestBeginningAnOpenUploadAgainKeepsItsBytes(t *testing.T) {
	s, target := NewUploads(), targetAt(t, t.TempDir()+"/file")
	must(t, errorOf(s.Begin("a", target, nil, false)))
	must(t, errorOf(s.Put("a", 0, strings.NewReader("part"))))
	if progress, err := s.Begin("a", target, nil, false); err != nil || progress.ReceivedBytes != 4 {
		t.Fatalf("the repeat gave %+v, %v", progress, err)
	}
	must(t, errorOf(s.Complete("a", 4)))
}

func TestAnUploadedArchiveIsUnpackedWhenItIsComplete(t *testing.T) {
	s, root := NewUploads(), t.TempDir()+"/new"
	archive := archiveOf(t, tar.Header{Name: "a/b", Size: 3, Mode: 0o644})
	must(t, errorOf(s.Begin("a", targetAt(t, root), nil, true)))
	must(t, errorOf(s.Put("a", 0, bytes.NewReader(archive))))
	must(t, errorOf(s.Complete("a", int64(len(archive)))))
	if got, err := os.ReadFile(root + "/a/b"); err != nil || string(got) != "xxx" {
		t.Fatalf("read %q, %v", got, err)
	}
}
