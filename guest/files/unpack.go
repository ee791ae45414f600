package files

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"catnap/guest/account"
	"catnap/guest/fault"
)

// Unpack adds a tar archive's entries to a folder. It writes nothing outside it, and through no link.
// If it fails, the entries before that one stay, and no file is half written.
func Unpack(target Target, archive io.Reader) error {
	return target.With(func(root string, owner account.Account) error { return unpack(root, owner, archive) })
}

type madeFolder struct {
	path     string
	mode     uint32
	modified time.Time
}

type unpacker struct {
	root   string
	owner  account.Account
	buffer []byte
	// The folders that are known to be no links, each with whether this archive made it.
	folders map[string]bool
	// Set last, since a read-only folder could not be filled, and filling changes its time.
	attributes []madeFolder
}

// notAnArchive passes on what is not about the archive's bytes, such as a full disk.
func notAnArchive(err error) error {
	var known *fault.Fault
	var errno syscall.Errno
	if err == nil || errors.As(err, &known) || errors.As(err, &errno) {
		return err
	}
	return fault.New(fault.Invalid, "the body is not a whole tar or tar.gz archive: %v", err)
}

func unpack(root string, owner account.Account, archive io.Reader) error {
	buffered := bufio.NewReaderSize(archive, 32<<10)
	start, err := buffered.Peek(2)
	archive = buffered
	if bytes.Equal(start, []byte{0x1f, 0x8b}) {
		archive, err = gzip.NewReader(buffered)
	}
	if err != nil {
		return notAnArchive(err)
	}
	u := &unpacker{root: root, owner: owner, buffer: make([]byte, 128<<10), folders: map[string]bool{}}
	entries := tar.NewReader(archive)
	for {
		header, err := entries.Next()
		if err == io.EOF {
			break
		}
		if err == nil {
			err = u.add(header, entries)
		}
		if err != nil {
			return notAnArchive(err)
		}
	}
	// gzip's checksum comes after the archive's end.
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return notAnArchive(err)
	}
	// Inner folders first, in whatever order the archive has them, since an outer one's mode may close it.
	slices.SortStableFunc(u.attributes, func(a, b madeFolder) int { return len(b.path) - len(a.path) })
	for _, folder := range u.attributes {
		if err := errors.Join(os.Chtimes(folder.path, folder.modified, folder.modified), chmod(folder.path, folder.mode)); err != nil {
			return err
		}
	}
	return u.ensureFolder(".")
}

// localName drops leading slashes, as tar does.
func localName(name string) (string, error) {
	local := path.Clean(strings.TrimLeft(name, "/"))
	// A name may have 1 MiB, and ensureFolder's time grows with the square of its depth.
	if len(local) >= syscall.PathMax {
		return "", fault.New(fault.Invalid, "the archive's entry %q has a name of more than %d bytes", name, syscall.PathMax-1)
	}
	if !filepath.IsLocal(local) {
		return "", fault.New(fault.Invalid, "the archive's entry %q leads out of the folder", name)
	}
	return local, nil
}

func (u *unpacker) ensureFolder(name string) error {
	if _, isKnown := u.folders[name]; isKnown {
		return nil
	}
	if name == "." {
		u.folders[name] = false
		return makeFolders(u.root+"/", u.owner)
	}
	if err := u.ensureFolder(path.Dir(name)); err != nil {
		return err
	}
	full := u.root + "/" + name
	err := os.Mkdir(full, 0o755)
	if u.folders[name] = err == nil; err == nil {
		return os.Lchown(full, int(u.owner.UID), int(u.owner.GID))
	}
	if info, missing := os.Lstat(full); missing != nil {
		return err
	} else if !info.IsDir() {
		return fault.New(fault.FileConflict, "the archive needs a folder at %q, which is a %s", full, TypeOf(info.Mode()))
	}
	return nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := localName(header.Name)
	if err == nil {
		err = u.ensureFolder(path.Dir(name))
	}
	if err != nil {
		return err
	}
	full := u.root + "/" + name
	switch header.Typeflag {
	case tar.TypeDir:
		if err = u.ensureFolder(name); u.folders[name] {
			u.attributes = append(u.attributes, madeFolder{full, uint32(header.Mode & 0o777), header.ModTime})
		}
		return err
	case tar.TypeReg, tar.TypeGNUSparse:
		return describe(u.addFile(full, header, content), full)
	case tar.TypeSymlink:
		if err := placeLink(full, func() error { return os.Symlink(header.Linkname, full) }); err != nil {
			return err
		}
		return os.Lchown(full, int(u.owner.UID), int(u.owner.GID))
	case tar.TypeLink:
		first, err := localName(header.Linkname)
		if err == nil {
			err = u.ensureFolder(path.Dir(first))
		}
		if err != nil || first == name {
			return err
		}
		return placeLink(full, func() error { return os.Link(u.root+"/"+first, full) })
	}
	return fault.New(fault.Invalid, "the archive's entry %q is not a file, a folder or a link", header.Name)
}

// placeLink replaces anything but a folder.
func placeLink(path string, link func() error) error {
	if err := link(); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := syscall.Unlink(path); err != nil {
		return describe(err, path)
	}
	return link()
}

// addFile writes a new file in place, which is much quicker than a draft and has nothing to protect.
func (u *unpacker) addFile(path string, header *tar.Header, content io.Reader) error {
	file, err := openPlain(path, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL, 0o600)
	d, isNew := &draft{file: file, name: path}, err == nil
	if errors.Is(err, fs.ErrExist) {
		d, err = draftNear(path)
	}
	if err != nil {
		return err
	}
	defer d.discard()
	// Wrapped, or os.File would copy through a small buffer of its own.
	if _, err := io.CopyBuffer(struct{ io.Writer }{d.file}, content, u.buffer); err != nil {
		return err
	}
	if err := errors.Join(setAccess(d.file, u.owner.UID, u.owner.GID, uint32(header.Mode&0o777)), setTime(d.file, header.ModTime)); err != nil {
		return err
	}
	if isNew {
		d.name = ""
		return nil
	}
	return d.takeName(path)
}

func setTime(file *os.File, modified time.Time) error {
	at := syscall.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	times := [2]syscall.Timespec{at, at}
	if _, _, errno := syscall.Syscall6(syscall.SYS_UTIMENSAT, file.Fd(), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
