package compare

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"unicode/utf8"

	"catnap/guest/files"
)

// Past this, no more texts are sent.
const maxAllTextBytes = 32 << 20

// Tree has an Upper if all that is not in that folder comes from an image which both trees share.
type Tree struct{ Root, Upper string }

type Change struct {
	Path    string `json:"path"`
	Change  string `json:"change"`
	Type    string `json:"type"`
	HasText bool   `json:"hasText"`
}

// Report gets the old and the new text of a change that has them.
type Report func(Change, [2][]byte) error

type Walk struct {
	Trees [2]Tree
	// Only what is at or below this path is reported.
	Only         string
	MaxTextBytes int64
	Report       Report

	textBytes int
}

type pair [2]fs.FileInfo

func (w *Walk) Run() error {
	return w.folder("/", [2]bool{true, true}, w.Trees[0].Upper != "" && w.Trees[1].Upper != "")
}

// folder compares the entries of a folder that one or both trees have. While the same folder of the image lies
// under both, only the names in the upper layers can differ.
func (w *Walk) folder(name string, exists [2]bool, sharesImage bool) error {
	sharesImage = sharesImage && exists[0] && exists[1] && !w.hidesImage(name)
	var names []string
	for side, tree := range w.Trees {
		if !exists[side] {
			continue
		}
		source := tree.Root
		if sharesImage {
			source = tree.Upper
		}
		entries, err := os.ReadDir(source + name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			names = append(names, path.Join(name, entry.Name()))
		}
	}
	slices.Sort(names)
	for _, child := range slices.Compact(names) {
		if files.IsWithin(child, w.Only) || files.IsWithin(w.Only, child) {
			if err := w.entry(child, exists, sharesImage); err != nil {
				return err
			}
		}
	}
	return nil
}

// hidesImage reports whether either tree has made this folder afresh, or moved another here.
func (w *Walk) hidesImage(name string) bool {
	for _, tree := range w.Trees {
		for _, mark := range []string{"trusted.overlay.opaque", "trusted.overlay.redirect"} {
			if _, err := syscall.Getxattr(tree.Upper+name, mark, nil); err == nil {
				return true
			}
		}
	}
	return false
}

func (w *Walk) entry(name string, hasParent [2]bool, sharesImage bool) error {
	var infos pair
	var isFolder [2]bool
	for side, tree := range w.Trees {
		if hasParent[side] {
			infos[side], _ = os.Lstat(tree.Root + name) // missing, or too deep to be named
			isFolder[side] = infos[side] != nil && infos[side].IsDir()
		}
	}
	if files.IsWithin(name, w.Only) {
		if err := w.reportIfChanged(name, infos); err != nil {
			return err
		}
	}
	if isFolder[0] || isFolder[1] {
		return w.folder(name, isFolder, sharesImage)
	}
	return nil
}

func (w *Walk) reportIfChanged(name string, infos pair) error {
	change := Change{Path: name}
	switch {
	case infos[0] == nil && infos[1] == nil:
		return nil
	case infos[0] == nil:
		change.Change, change.Type = "added", files.TypeOf(infos[1].Mode())
	case infos[1] == nil:
		change.Change, change.Type = "removed", files.TypeOf(infos[0].Mode())
	default:
		if isSame, err := w.isSame(name, infos); isSame || err != nil {
			return err
		}
		change.Change, change.Type = "changed", files.TypeOf(infos[1].Mode())
	}
	var texts [2][]byte
	texts, change.HasText = w.texts(name, infos)
	return w.Report(change, texts)
}

// isSame leaves times out: a file that was only touched has not changed.
func (w *Walk) isSame(name string, infos pair) (bool, error) {
	a, b := infos[0].Sys().(*syscall.Stat_t), infos[1].Sys().(*syscall.Stat_t)
	paths := [2]string{w.Trees[0].Root + name, w.Trees[1].Root + name}
	switch {
	case a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid || a.Rdev != b.Rdev:
		return false, nil
	case files.TypeOf(infos[0].Mode()) == "symlink":
		first, firstErr := os.Readlink(paths[0])
		second, secondErr := os.Readlink(paths[1])
		return first == second, errors.Join(firstErr, secondErr)
	case !infos[0].Mode().IsRegular():
		return true, nil
	case a.Size != b.Size:
		return false, nil
	case a.Ino == b.Ino && a.Mtim == b.Mtim && a.Ctim == b.Ctim && a.Ctim.Nsec != 0:
		return true, nil
	}
	return haveSameBytes(paths)
}

func haveSameBytes(paths [2]string) (bool, error) {
	var files [2]*os.File
	var buffers [2][]byte
	for side, name := range paths {
		file, err := os.Open(name)
		if err != nil {
			return false, err
		}
		defer file.Close()
		files[side], buffers[side] = file, make([]byte, 64<<10)
	}
	for {
		var pieces [2][]byte
		for side, file := range files {
			count, err := io.ReadFull(file, buffers[side])
			if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
				return false, err
			}
			pieces[side] = buffers[side][:count]
		}
		if isEqual := bytes.Equal(pieces[0], pieces[1]); !isEqual || len(pieces[0]) == 0 {
			return isEqual, nil
		}
	}
}

func (w *Walk) texts(name string, infos pair) (texts [2][]byte, hasText bool) {
	for side, info := range infos {
		if info == nil {
			continue
		}
		if w.MaxTextBytes == 0 || w.textBytes > maxAllTextBytes || !info.Mode().IsRegular() || info.Size() > w.MaxTextBytes {
			return [2][]byte{}, false
		}
		text, err := os.ReadFile(w.Trees[side].Root + name)
		if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return [2][]byte{}, false
		}
		texts[side] = text
	}
	w.textBytes += len(texts[0]) + len(texts[1])
	return texts, true
}
