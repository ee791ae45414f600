package output

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
)

// recorder is a log beside all that was written to it.
type recorder struct {
	*Log
	t           *testing.T
	random      *rand.Rand
	data, kinds []byte
	files       []*os.File
	diskIsFull  bool
}

func newRecorder(t *testing.T, seed uint64) *recorder {
	r, folder := &recorder{t: t, random: rand.New(rand.NewPCG(seed, 1))}, t.TempDir()
	r.Log = NewLog(func() (*os.File, error) {
		if r.diskIsFull {
			return nil, syscall.ENOSPC
		}
		file, err := os.CreateTemp(folder, "")
		r.files = append(r.files, file)
		return file, err
	})
	t.Cleanup(r.Discard)
	return r
}

func (r *recorder) write(kind Kind, size int) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(r.random.Uint32()), byte(len(r.data))}).Read(data) // never fails
	r.Append(kind, data)
	r.data, r.kinds = append(r.data, data...), append(r.kinds, bytes.Repeat([]byte{byte(kind)}, size)...)
}

// writeSome favours the sizes at which a record or a block is just full.
func (r *recorder) writeSome(count int) {
	for range count {
		size := []int{0, maxRecordBytes - 2, blockBytes - len(r.tail) - 5, r.random.IntN(2 * blockBytes)}[r.random.IntN(4)]
		r.write(Kind(r.random.IntN(2)), max(0, size+r.random.IntN(5)))
	}
}

// missingFrom reads to the end as a follower does, and checks every byte that it gets.
func (r *recorder) missingFrom(offset int) (missing int) {
	r.t.Helper()
	end, _, _ := r.State()
	if int(end) != len(r.data) {
		r.t.Fatalf("the log ends at %d, after %d bytes", end, len(r.data))
	}
	for from := int64(offset); from < end; {
		next := r.Read(from, func(kind Kind, at int64, data []byte) {
			start := int(at)
			if start < offset || len(data) == 0 || !bytes.HasPrefix(r.data[start:], data) ||
				bytes.Count(r.kinds[start:start+len(data)], []byte{byte(kind)}) != len(data) {
				r.t.Fatalf("after offset %d came %d wrong bytes of kind %d at %d", offset, len(data), kind, at)
			}
			missing, offset = missing+start-offset, start+len(data)
		})
		if next <= from || next < int64(offset) || next > end {
			r.t.Fatalf("a read from %d gave bytes up to %d, and goes on at %d of %d", from, offset, next, end)
		}
		from = next
	}
	return missing + len(r.data) - offset
}

func (r *recorder) diskBytes() int64 {
	info, err := r.files[0].Stat()
	if err != nil {
		r.t.Fatal(err)
	}
	return info.Size()
}

// reopen swaps the log's file for one that can only be read, or only be written.
func (r *recorder) reopen(flag int) {
	file, err := os.OpenFile(r.files[0].Name(), flag, 0)
	if err != nil {
		r.t.Fatal(err)
	}
	r.file.Close()
	r.file = file
}

func TestAReadFromAnyOffsetGivesTheBytesAndKindsWritten(t *testing.T) {
	for seed := range uint64(20) {
		r := newRecorder(t, seed)
		for range 20 {
			r.writeSome(1)
			for _, offset := range []int{r.random.IntN(len(r.data) + 1), int(r.tailStart), max(0, int(r.tailStart)-1)} {
				if missing := r.missingFrom(offset); missing != 0 {
					t.Fatalf("seed %d: %d bytes after %d are missing", seed, missing, offset)
				}
			}
		}
	}
}

func TestPastTheCapOnlyOlderBytesGoAndTheFileStopsGrowing(t *testing.T) {
	for seed := range uint64(10) {
		r := newRecorder(t, seed)
		r.keptBytes = 1 + r.random.Int64N(4*blockBytes)
		for range 60 {
			r.writeSome(1)
			if missing := r.missingFrom(max(0, len(r.data)-int(r.keptBytes))); missing != 0 {
				t.Fatalf("seed %d: %d of the newest bytes are missing", seed, missing)
			}
		}
		if r.missingFrom(0) == 0 || r.diskBytes() > r.keptBytes+3*blockBytes {
			t.Fatalf("seed %d: the file has %d bytes for a cap of %d", seed, r.diskBytes(), r.keptBytes)
		}
	}
}

func TestAFailingDiskLeavesGapsAndTheLogGoesOnAfterIt(t *testing.T) {
	for name, fail := range map[string]func(*recorder){
		"no file":  func(r *recorder) { r.diskIsFull = true },
		"no write": func(r *recorder) { r.write(Stdout, 8*blockBytes); r.reopen(os.O_RDONLY) },
		"no read":  func(r *recorder) { r.write(Stdout, 8*blockBytes); r.reopen(os.O_WRONLY) },
	} {
		for seed := range uint64(5) {
			r := newRecorder(t, seed)
			fail(r)
			r.writeSome(3)
			r.write(Stderr, 2*blockBytes)
			if missing := r.missingFrom(0); missing == 0 || missing > int(r.tailStart) {
				t.Fatalf("%s, seed %d: want a gap, and the bytes in memory after it", name, seed)
			}
			if r.diskIsFull = false; r.file != nil {
				r.reopen(os.O_RDWR)
			}
			mended := len(r.data)
			r.writeSome(10)
			if r.missingFrom(0); r.missingFrom(mended) != 0 {
				t.Fatalf("%s, seed %d: bytes are missing after the disk came back", name, seed)
			}
		}
	}
}

func TestShrinkKeepsEveryByteAndDiscardNone(t *testing.T) {
	for _, size := range []int{0, 1, smallBytes - headerBytes, smallBytes, blockBytes, 3*blockBytes + 2*smallBytes} {
		r := newRecorder(t, 1)
		r.write(Stderr, size)
		r.Close()
		diskBytes, isSmall := r.Shrink(), size < smallBytes
		if r.missingFrom(0) != 0 || cap(r.tail) > smallBytes {
			t.Fatalf("size %d: bytes are missing, or %d are still in memory", size, cap(r.tail))
		}
		if isSmall != (len(r.files) == 0) || isSmall != (diskBytes == 0) || !isSmall && diskBytes < r.diskBytes() {
			t.Fatalf("size %d: %d files, said to take %d bytes", size, len(r.files), diskBytes)
		}
		r.Discard()
		isOpen := func(file *os.File) bool { return file.Close() == nil }
		if r.missingFrom(0) != size || r.Shrink() != 0 || slices.ContainsFunc(r.files, isOpen) {
			t.Fatalf("size %d: Discard left bytes or an open file", size)
		}
	}
}

func TestEveryChangeWakesReaders(t *testing.T) {
	r := newRecorder(t, 1)
	for i, change := range []func(){func() { r.write(Stdout, 1) }, r.Nudge, r.Close} {
		_, _, changed := r.State()
		select {
		case <-changed:
			t.Fatalf("a reader woke before change %d", i)
		default:
		}
		change()
		select {
		case <-changed:
		default:
			t.Fatalf("change %d woke no reader", i)
		}
	}
}
