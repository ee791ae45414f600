package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/fault"
)

const maxEntries = 100_000

type Entry struct {
	Name         string `json:"name"`
	Type         string `json:"type"`
	Size         int64  `json:"size"`
	Mode         uint32 `json:"mode"`
	ModifiedAtMs int64  `json:"modifiedAtMs"`
}

func TypeOf(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "file"
	case mode.IsDir():
		return "directory"
	case mode&fs.ModeSymlink != 0:
		return "symlink"
	}
	return "other"
}

func entryOf(name string, info fs.FileInfo) Entry {
	return Entry{name, TypeOf(info.Mode()), info.Size(), info.Sys().(*syscall.Stat_t).Mode & 0o7777, info.ModTime().UnixMilli()}
}

// List returns a folder's entries by name, without following links.
func List(target Target) ([]Entry, error) {
	entries := []Entry{}
	err := target.With(func(path string, _ account.Account) error {
		folder, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer folder.Close()
		names, err := folder.Readdirnames(maxEntries + 1)
		if err != nil && err != io.EOF {
			return err
		}
		if len(names) > maxEntries {
			return fault.New(fault.TooLarge, "%q has more than %d entries; list it with a command instead", path, maxEntries)
		}
		slices.Sort(names)
		for _, name := range names {
			info, err := os.Lstat(path + "/" + name)
			if errors.Is(err, fs.ErrNotExist) {
				continue // removed since the folder was read
			} else if err != nil {
				return err
			}
			entries = append(entries, entryOf(name, info))
		}
		return nil
	})
	return entries, err
}

func Remove(target Target, recursive bool) error {
	return target.With(func(path string, _ account.Account) error {
		if !recursive {
			return os.Remove(path)
		}
		if _, err := os.Lstat(path); err != nil {
			return err
		}
		return os.RemoveAll(path)
	})
}
