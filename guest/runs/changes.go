package runs

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"catnap/guest/compare"
	"catnap/guest/files"
)

// These mirror docs/limits.md.
const (
	maxChangedPaths = 20_000
	maxBulkPaths    = 1000
	maxTextBytes    = 512 << 10
	maxAllTextBytes = 32 << 20
)

// original is a path as it was before the run first touched it.
type original struct {
	isThere bool
	mode    fs.FileMode
	inode   uint64
	size    int64
	changed syscall.Timespec
	// Where its text is kept. The offset is negative if it has none.
	offset, length int64
}

// Changes keeps what a run is about to overwrite in its workspace, so its diff needs no copy or scan of the rest.
type Changes struct {
	workspace string
	texts     *os.File
	textBytes int64
	originals map[string]original
	bulkPaths int
	// Some changes were past the limit.
	IsTruncated bool
}

// NewChanges takes a file for the old texts. With nil, no change has a patch.
func NewChanges(workspace string, texts *os.File) *Changes {
	return &Changes{workspace: workspace, texts: texts, originals: map[string]original{}}
}

func look(path string, wantsText bool) (state original, text []byte, hasText bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return state, nil, wantsText
	}
	status := info.Sys().(*syscall.Stat_t)
	state = original{isThere: true, mode: info.Mode(), inode: status.Ino, size: info.Size(), changed: status.Ctim}
	if !wantsText || !info.Mode().IsRegular() || info.Size() > maxTextBytes {
		return state, nil, false
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return state, nil, false
	}
	defer file.Close()
	text, err = io.ReadAll(io.LimitReader(file, maxTextBytes))
	return state, text, err == nil && utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
}

// isBulk is true of installed packages and of caches. worker/runs/structure.ts has the same names.
func isBulk(path, workspace string) bool {
	return slices.ContainsFunc([]string{"/node_modules/", "/site-packages/", "/.venv/", "/.cache/", "/.npm/"}, func(name string) bool {
		return strings.Contains(strings.TrimPrefix(path, strings.TrimSuffix(workspace, "/")), name)
	})
}

func (c *Changes) covers(path string) bool {
	return files.IsWithin(path, c.workspace) && !strings.Contains(path+"/", "/.git/") && !strings.Contains(path+"/", "/__pycache__/")
}

// Note must come before the change.
func (c *Changes) Note(path string) {
	if _, isKnown := c.originals[path]; isKnown || !c.covers(path) {
		return
	}
	inBulk := isBulk(path, c.workspace)
	if inBulk {
		c.bulkPaths++
	}
	if len(c.originals) >= maxChangedPaths || inBulk && c.bulkPaths > maxBulkPaths {
		c.IsTruncated = true
		return
	}
	state, text, hasText := look(path, !inBulk)
	state.offset, state.length = c.textBytes, int64(len(text))
	if len(text) > 0 && hasText {
		hasText = c.textBytes < maxAllTextBytes
		if hasText {
			_, err := c.texts.WriteAt(text, c.textBytes)
			hasText, c.textBytes = err == nil, c.textBytes+state.length
		}
	}
	if !hasText {
		state.offset = -1
	}
	c.originals[path] = state
}

// NoteBelow is for a rename, which takes all that is in a folder along.
func (c *Changes) NoteBelow(from, to string) {
	if !c.covers(from) && !c.covers(to) {
		return
	}
	// What cannot be listed is left out.
	_ = filepath.WalkDir(from, func(path string, entry fs.DirEntry, _ error) error {
		c.Note(path)
		c.Note(to + path[len(from):])
		if len(c.originals) >= maxChangedPaths || c.bulkPaths > maxBulkPaths && isBulk(path, c.workspace) && entry != nil && entry.IsDir() {
			c.IsTruncated = true
			return fs.SkipDir
		}
		return nil
	})
}

func (c *Changes) textOf(before original) ([]byte, bool) {
	if before.offset < 0 || before.length == 0 {
		return nil, before.offset >= 0
	}
	text := make([]byte, before.length)
	_, err := c.texts.ReadAt(text, before.offset)
	return text, err == nil
}

// Report compares each noted path with what is there now. A file without a text counts as changed if it was written.
func (c *Changes) Report(report compare.Report) error {
	sentBytes := 0
	for _, path := range slices.Sorted(maps.Keys(c.originals)) {
		before := c.originals[path]
		now, newText, hasNew := look(path, before.offset >= 0)
		if folder := filepath.Dir(path); now.isThere && realPath(folder) != folder {
			now, newText, hasNew = original{}, nil, true // A link has taken its folder's place.
		}
		oldText, hasOld := c.textOf(before)
		change := compare.Change{Path: path, Change: "changed", Type: files.TypeOf(now.mode), HasText: hasOld && hasNew}
		isUntouched := now.inode == before.inode && now.changed == before.changed && now.size == before.size
		switch {
		case !before.isThere && !now.isThere:
			continue
		case !before.isThere:
			change.Change = "added"
		case !now.isThere:
			change.Change, change.Type = "removed", files.TypeOf(before.mode)
		case now.mode == before.mode && (now.mode.IsDir() || change.HasText && bytes.Equal(oldText, newText) || !change.HasText && isUntouched):
			continue
		}
		texts := [2][]byte{oldText, newText}
		if change.HasText = change.HasText && sentBytes < maxAllTextBytes; !change.HasText {
			texts = [2][]byte{}
		}
		sentBytes += len(texts[0]) + len(texts[1])
		if err := report(change, texts); err != nil {
			return err
		}
	}
	return nil
}
