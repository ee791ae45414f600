package files

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"catnap/guest/account"
	"catnap/guest/fault"
	"catnap/guest/pattern"
)

type packer struct {
	root    string
	archive *tar.Writer
	buffer  []byte
	// The first name of each file that has several.
	names map[[2]uint64]string
}

// Pack writes a folder's content as a tar archive. Sockets, pipes and devices are left out.
func Pack(target Target, excluded []string, out io.Writer) error {
	exclude, err := pattern.Anywhere(excluded...)
	if err != nil {
		return err
	}
	return target.With(func(root string, _ account.Account) error {
		p := packer{root: root, archive: tar.NewWriter(out), buffer: make([]byte, 128<<10), names: map[[2]uint64]string{}}
		walker := Walker{Root: root, Exclude: exclude, Unreadable: func(err error) error { return err }}
		walker.Visit = func(relative string, entry fs.DirEntry) error {
			if err := p.add(relative, entry); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil // removed since its folder was read
		}
		if err := walker.Walk(""); err != nil {
			return err
		}
		return p.archive.Close()
	})
}

func headerOf(name string, kind byte, info fs.FileInfo) *tar.Header {
	status := info.Sys().(*syscall.Stat_t)
	// Whole seconds, since a fraction would cost each entry an extended header.
	return &tar.Header{Name: name, Typeflag: kind, Mode: int64(status.Mode & 0o7777),
		Uid: int(status.Uid), Gid: int(status.Gid), ModTime: info.ModTime().Truncate(time.Second)}
}

func (p packer) add(name string, entry fs.DirEntry) error {
	if entry.Type().IsRegular() {
		return p.addFile(name)
	}
	info, err := entry.Info()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return p.archive.WriteHeader(headerOf(name+"/", tar.TypeDir, info))
	case info.Mode()&fs.ModeSymlink == 0:
		return nil
	}
	header := headerOf(name, tar.TypeSymlink, info)
	if header.Linkname, err = os.Readlink(p.root + "/" + name); err != nil {
		return err
	}
	return p.archive.WriteHeader(header)
}

func (p packer) addFile(name string) error {
	file, err := openPlain(p.root+"/"+name, syscall.O_RDONLY|syscall.O_NOCTTY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := headerOf(name, tar.TypeReg, info)
	if status := info.Sys().(*syscall.Stat_t); status.Nlink > 1 {
		identity := [2]uint64{status.Dev, status.Ino}
		if first, isKnown := p.names[identity]; isKnown {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			return p.archive.WriteHeader(header)
		}
		p.names[identity] = name
	}
	header.Size = info.Size()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	count, err := io.CopyBuffer(p.archive, io.LimitReader(file, header.Size), p.buffer)
	if err == nil && count < header.Size {
		return fault.New(fault.FileConflict, "%q shrank while it was being read", file.Name())
	}
	return err
}

// openPlain saves the five system calls with which os.OpenFile finds out that a file cannot be polled.
func openPlain(path string, flags int, mode uint32) (*os.File, error) {
	descriptor, err := syscall.Open(path, flags|syscall.O_CLOEXEC, mode)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(descriptor), path), nil
}
