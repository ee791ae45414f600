package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"catnap/guest/pattern"
)

// The kernel's files have no end and no true size, so a walk from above does not enter these.
var kernelFolders = []string{"/proc", "/sys", "/dev"}

// IsWithin is true of the folder itself too. It goes by the names alone.
func IsWithin(name, folder string) bool {
	rest, has := strings.CutPrefix(name, folder)
	return has && (rest == "" || rest[0] == '/' || strings.HasSuffix(folder, "/"))
}

// Walker goes through a folder in the order of names, and follows no link below it.
type Walker struct {
	Root    string
	Exclude pattern.Set
	// Visit may return fs.SkipDir.
	Visit func(relative string, entry fs.DirEntry) error
	// Unreadable decides whether a folder below the root that cannot be read fails the walk.
	Unreadable func(error) error
}

// Walk starts at a folder relative to the root, which is "" for the root itself.
func (w Walker) Walk(folder string) error {
	entries, err := os.ReadDir(w.Root + "/" + folder)
	switch {
	case err == nil:
	case folder == "":
		return err
	case errors.Is(err, fs.ErrNotExist):
		return nil // removed since its parent was read
	default:
		return w.Unreadable(err)
	}
	for _, entry := range entries {
		relative := path.Join(folder, entry.Name())
		if w.Exclude.Matches(relative) || entry.IsDir() && slices.Contains(kernelFolders, filepath.Join(w.Root, relative)) {
			continue
		}
		err := w.Visit(relative, entry)
		if err == nil && entry.IsDir() {
			err = w.Walk(relative)
		}
		if err != nil && err != fs.SkipDir {
			return err
		}
	}
	return nil
}
