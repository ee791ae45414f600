package files

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"catnap/guest/account"
	"catnap/guest/fault"
)

const (
	maxLinkDepth  = 40
	currentFolder = -100 // AT_FDCWD
	// DraftPrefix begins the name that a replacement has for the moment before it takes the file's.
	DraftPrefix = ".catnap-"
)

// Write replaces the file only once all of its content has arrived. It returns the file's whole path.
func Write(target Target, mode *uint32, attributes map[string]string, content io.Reader) (whole string, err error) {
	err = target.With(func(path string, owner account.Account) error {
		whole = filepath.Clean(path)
		d, err := newDraft(path)
		if err != nil {
			return err
		}
		defer d.discard()
		if err := d.setAttributes(attributes); err != nil {
			return err
		}
		if _, err := io.Copy(d.file, content); err != nil {
			return describe(err, path)
		}
		return d.publish(path, owner, mode)
	})
	return whole, err
}

// draft is a file's next content. It has no name where the filesystem allows that, so that nothing is
// left of it however its writing ends.
type draft struct {
	file *os.File
	name string
}

// destination finds the file that a write would reach, and returns no information if it is new.
func destination(path string) (string, fs.FileInfo, error) {
	path, existing, err := followLinks(path)
	switch {
	case err != nil:
	case existing != nil:
		err = requireWritable(path, existing)
	case strings.HasSuffix(path, "/"):
		err = fault.New(fault.Invalid, "%q ends in a slash, so it cannot name a file", path)
	}
	return path, existing, err
}

// newDraft refuses at once what publish is sure to refuse.
func newDraft(path string) (*draft, error) {
	path, _, err := destination(path)
	if err != nil {
		return nil, err
	}
	return draftNear(path)
}

// draftNear uses the nearest folder that exists, since missing ones are made only for a whole file.
func draftNear(path string) (*draft, error) {
	const nameless = 0x410000 // O_TMPFILE
	for folder := parentOf(path); ; folder = parentOf(folder) {
		d := &draft{}
		descriptor, err := syscall.Open(folder, nameless|syscall.O_RDWR|syscall.O_CLOEXEC, 0o600)
		if err == syscall.EOPNOTSUPP {
			d.name = folder + DraftPrefix + rand.Text()
			descriptor, err = syscall.Open(d.name, syscall.O_CREAT|syscall.O_EXCL|syscall.O_RDWR|syscall.O_CLOEXEC, 0o600)
		}
		if err == nil {
			d.file = os.NewFile(uintptr(descriptor), path)
			return d, nil
		}
		if err != syscall.ENOENT || folder == "/" {
			return nil, describe(err, path)
		}
	}
}

// parentOf keeps the closing slash, and leaves ".." for the kernel to resolve.
func parentOf(path string) string {
	parent, _ := filepath.Split(strings.TrimRight(path, "/"))
	return max(parent, "/")
}

func (d *draft) discard() {
	d.file.Close()
	if d.name != "" {
		os.Remove(d.name)
	}
}

// publish lets a file that was there keep its owner, and its mode unless one is given. A new file, and
// any folder made for it, belongs to owner.
func (d *draft) publish(path string, owner account.Account, wantedMode *uint32) error {
	path, existing, err := destination(path)
	if err != nil {
		return err
	}
	mode, uid, gid := uint32(0o644), owner.UID, owner.GID
	if existing != nil {
		status := existing.Sys().(*syscall.Stat_t)
		mode, uid, gid = status.Mode&0o777, status.Uid, status.Gid
	} else if err := makeFolders(parentOf(path), owner); err != nil {
		return err
	}
	if wantedMode != nil {
		mode = *wantedMode
	}
	if err := setAccess(d.file, uid, gid, mode); err != nil {
		return describe(err, path)
	}
	return describe(d.takeName(path), path)
}

func setAccess(file *os.File, uid, gid, mode uint32) error {
	// Without sudo a user may replace another's writable file but not give it back; it is then the user's.
	if err := file.Chown(int(uid), int(gid)); err != nil && !errors.Is(err, syscall.EPERM) {
		return err
	}
	return syscall.Fchmod(int(file.Fd()), mode)
}

func (d *draft) takeName(path string) error {
	if d.name == "" {
		if err := d.link(path); err != syscall.EEXIST {
			return err
		}
		name := parentOf(path) + DraftPrefix + rand.Text()
		if err := d.link(name); err != nil {
			return err
		}
		d.name = name
	} else if err := d.file.Sync(); err != nil { // on a drive, others see nothing of it before this
		return err
	}
	if err := syscall.Rename(d.name, path); err != nil {
		return err
	}
	d.name = ""
	return nil
}

func (d *draft) procPath() string { return "/proc/self/fd/" + strconv.Itoa(int(d.file.Fd())) }

func (d *draft) link(path string) error {
	const followLink = 0x400
	return callWithPaths(syscall.SYS_LINKAT, d.procPath(), path, followLink)
}

// callWithPaths makes linkat or renameat2, whose flags package syscall does not pass.
func callWithPaths(number uintptr, from, to string, flags uintptr) error {
	fromBytes, toBytes, here := []byte(from+"\x00"), []byte(to+"\x00"), currentFolder
	if _, _, errno := syscall.Syscall6(number, uintptr(here), uintptr(unsafe.Pointer(&fromBytes[0])),
		uintptr(here), uintptr(unsafe.Pointer(&toBytes[0])), flags, 0); errno != 0 {
		return errno
	}
	return nil
}

func requireWritable(path string, existing fs.FileInfo) error {
	if err := requireRegular(path, existing); err != nil {
		return err
	}
	const writable, effectiveIDs = 2, 0x200
	return describe(syscall.Faccessat(currentFolder, path, writable, effectiveIDs), path)
}

// describe words an error in terms of the user's path rather than the draft's.
func describe(err error, path string) error {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return &fs.PathError{Op: "write", Path: path, Err: errno}
	}
	return err
}

func followLinks(path string) (string, fs.FileInfo, error) {
	for range maxLinkDepth {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			return path, nil, nil
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			return path, info, describe(err, path)
		}
		destination, err := os.Readlink(path)
		if err != nil {
			return path, nil, err
		}
		if !filepath.IsAbs(destination) {
			destination = parentOf(path) + destination
		}
		path = destination
	}
	return path, nil, describe(syscall.ELOOP, path)
}

func makeFolders(folder string, owner account.Account) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(parentOf(folder), owner); err != nil {
		return err
	}
	folder = strings.TrimRight(folder, "/")
	if err := os.Mkdir(folder, 0o755); errors.Is(err, fs.ErrExist) {
		return nil // another upload made it first
	} else if err != nil {
		return err
	}
	return os.Lchown(folder, int(owner.UID), int(owner.GID))
}
