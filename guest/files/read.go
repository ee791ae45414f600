package files

import (
	"bytes"
	"io"
	"os"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/fault"
)

const (
	// Files in /proc and /sys claim a size of 0 or one page, so files that small are read to their end.
	unreliableSizeBytes = 4096
	maxUnsizedBytes     = 8 << 20
)

// Range follows HTTP: both ends are included, and without First, Last counts the bytes at the end.
type Range struct {
	First *int64 `json:"first"`
	Last  *int64 `json:"last"`
}

type Extent struct {
	Size   int64 `json:"size"`
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

func (r *Range) within(size int64) (Extent, error) {
	first, last := int64(0), size-1
	switch {
	case r == nil:
		return Extent{Size: size, Length: size}, nil
	case r.First != nil:
		first = *r.First
		if r.Last != nil {
			last = min(last, *r.Last)
		}
	case r.Last != nil:
		first = max(0, size-*r.Last)
	}
	if first > last {
		return Extent{}, fault.New(fault.BadRange, "the range is outside the file, which has %d bytes", size)
	}
	return Extent{Size: size, Offset: first, Length: last - first + 1}, nil
}

func requireRegular(path string, info os.FileInfo) error {
	if info.Mode().IsRegular() {
		return nil
	}
	return fault.New(fault.FileConflict, "%q is not a regular file: its type is %s", path, TypeOf(info.Mode()))
}

func Read(target Target, wanted *Range, send func(Extent, io.Reader) error) error {
	return target.With(func(path string, _ account.Account) error {
		// Without O_NONBLOCK, opening a named pipe would wait for a writer.
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if err := requireRegular(path, info); err != nil {
			return err
		}
		content, size := io.ReaderAt(file), info.Size()
		if size <= unreliableSizeBytes {
			whole, err := io.ReadAll(io.LimitReader(file, maxUnsizedBytes+1))
			if err != nil {
				return err
			}
			if len(whole) > maxUnsizedBytes {
				return fault.New(fault.TooLarge, "%q states no size and has over %d bytes; copy it to the disk first", path, maxUnsizedBytes)
			}
			content, size = bytes.NewReader(whole), int64(len(whole))
		}
		extent, err := wanted.within(size)
		if err != nil {
			return err
		}
		return send(extent, io.NewSectionReader(content, extent.Offset, extent.Length))
	})
}
