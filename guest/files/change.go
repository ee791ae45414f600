package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/fault"
)

// Status mirrors GuestStatus in hostd/channel/guest-replies.ts.
type Status struct {
	Entry
	Path       string `json:"path"`
	UID        uint32 `json:"uid"`
	GID        uint32 `json:"gid"`
	LinkTarget string `json:"linkTarget"`
}

func statusOf(path string, stat func(string) (fs.FileInfo, error)) (Status, error) {
	info, err := stat(path)
	if err != nil {
		return Status{}, err
	}
	raw, clean := info.Sys().(*syscall.Stat_t), filepath.Clean(path)
	status := Status{Entry: entryOf(filepath.Base(clean), info), Path: clean, UID: raw.Uid, GID: raw.Gid}
	if info.Mode()&fs.ModeSymlink != 0 {
		status.LinkTarget, err = os.Readlink(path)
	}
	return status, err
}

// statusWith is With for work that answers with a status.
func (t Target) statusWith(work func(path string, owner account.Account) (Status, error)) (status Status, err error) {
	err = t.With(func(path string, owner account.Account) (err error) {
		status, err = work(path, owner)
		return err
	})
	return status, err
}

func Stat(target Target, followLink bool) (Status, error) {
	return target.statusWith(func(path string, _ account.Account) (Status, error) {
		if followLink {
			return statusOf(path, os.Stat)
		}
		return statusOf(path, os.Lstat)
	})
}

// MakeFolder makes the folders above it too, and leaves one that is there as it is.
func MakeFolder(target Target, mode *uint32) (Status, error) {
	return target.statusWith(func(path string, owner account.Account) (Status, error) {
		_, missing := os.Stat(path)
		err := makeFolders(path+"/", owner)
		if err == nil && missing != nil && mode != nil {
			err = chmod(path, *mode)
		}
		if err != nil {
			return Status{}, err
		}
		return statusOf(path, os.Stat)
	})
}

// Move renames in one step, so that the destination is never missing or half written.
func Move(target Target, to string, overwrite bool) (Status, error) {
	return target.statusWith(func(from string, owner account.Account) (Status, error) {
		const renameat2, noReplace = 316, 1
		to, flags := owner.Resolve(to), uintptr(noReplace)
		if overwrite {
			flags = 0
		}
		if _, err := os.Lstat(from); err != nil {
			return Status{}, err
		}
		if err := makeFolders(parentOf(to), owner); err != nil {
			return Status{}, err
		}
		switch err := callWithPaths(renameat2, from, to, flags); {
		case err == nil:
			return statusOf(to, os.Lstat)
		case err == syscall.EEXIST && !overwrite:
			return Status{}, fault.New(fault.FileConflict, "%q exists; ask for overwrite to replace it", to)
		case err == syscall.EXDEV:
			return Status{}, fault.New(fault.FileConflict, "%q and %q are on different filesystems; move it with mv in a command", from, to)
		case err == syscall.EINVAL:
			return Status{}, fault.New(fault.Invalid, "%q cannot be moved into itself", from)
		default:
			return Status{}, &os.LinkError{Op: "move", Old: from, New: to, Err: err}
		}
	})
}

func chmod(path string, mode uint32) error {
	if err := syscall.Chmod(path, mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: path, Err: err}
	}
	return nil
}

func ChangeMode(target Target, mode uint32, recursive bool) (Status, error) {
	return target.statusWith(func(path string, _ account.Account) (Status, error) {
		info, err := os.Stat(path)
		if err == nil {
			err = changeModes(path, mode, recursive && info.IsDir())
		}
		if err != nil {
			return Status{}, err
		}
		return statusOf(path, os.Stat)
	})
}

// changeModes keeps a folder open to its owner until its content is done, and follows no link in it.
func changeModes(path string, mode uint32, descend bool) error {
	if descend {
		if err := chmod(path, mode|0o500); err != nil {
			return err
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.Type()&fs.ModeSymlink != 0 {
				continue
			}
			if err := changeModes(path+"/"+entry.Name(), mode, entry.IsDir()); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return chmod(path, mode)
}
