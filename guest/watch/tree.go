package watch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"catnap/guest/fault"
	"catnap/guest/files"
	"catnap/guest/pattern"
)

const (
	watched = syscall.IN_CREATE | syscall.IN_MODIFY | syscall.IN_ATTRIB | syscall.IN_DELETE | syscall.IN_MOVE |
		syscall.IN_DELETE_SELF | syscall.IN_MOVE_SELF | syscall.IN_ONLYDIR | syscall.IN_EXCL_UNLINK
	// The kernel merges repeats of an event in this time, so a busy file costs the agent little.
	restBetweenReads = 20 * time.Millisecond
)

var details = map[uint32]string{syscall.IN_MOVED_FROM: "moved", syscall.IN_ATTRIB: "attributes"}

var errRootGone = errors.New("the watched folder is gone")

// tree turns inotify's events about each folder into those of one journal.
type tree struct {
	root       string
	recursive  bool
	detailed   bool
	exclude    pattern.Set
	journal    *Journal
	inotify    syscall.RawConn
	descriptor int
	folders    map[int]string
	// The cookie of a rename from a draft, which is how catnap replaces a file.
	replacement uint32
	// Is held from when events leave the kernel until they are in the journal.
	handling     sync.Mutex
	handledBytes int64
}

func (t *tree) addFolder(relative string) error {
	flags := uint32(watched)
	if relative != "" {
		flags |= syscall.IN_DONT_FOLLOW
	}
	full := strings.TrimSuffix(t.root+"/"+relative, "/")
	number, err := syscall.InotifyAddWatch(t.descriptor, max(full, "/"), flags)
	switch {
	case err == nil:
		t.folders[number] = relative
		return nil
	case err == syscall.ENOSPC:
		return fault.New(fault.TooLarge, "%q has more folders than the sandbox can watch (%d so far); exclude some, such as node_modules", t.root, len(t.folders))
	case relative == "":
		return &fs.PathError{Op: "watch", Path: t.root, Err: err}
	}
	return fs.SkipDir // it is gone already, or closed to this user
}

// addTree reports what is in a new folder, since that may have been made before its watch.
func (t *tree) addTree(relative string, report bool) error {
	if err := t.addFolder(relative); err == fs.SkipDir {
		return nil
	} else if err != nil || !t.recursive {
		return err
	}
	walker := files.Walker{Root: t.root, Exclude: t.exclude, Unreadable: func(error) error { return nil }}
	walker.Visit = func(relative string, entry fs.DirEntry) error {
		if report && !strings.HasPrefix(entry.Name(), files.DraftPrefix) {
			t.journal.add(Event{Change: "created", Path: relative, IsDirectory: entry.IsDir()})
		}
		if entry.IsDir() {
			return t.addFolder(relative)
		}
		return nil
	}
	return walker.Walk(relative)
}

func (t *tree) dropTree(relative string) {
	for number, folder := range t.folders {
		if files.IsWithin(folder, relative) {
			_, _ = syscall.InotifyRmWatch(t.descriptor, uint32(number)) // fails if the kernel has dropped it
			delete(t.folders, number)
		}
	}
}

// run returns when the folder is gone, or the watch has expired.
func (t *tree) run() error {
	buffer := make([]byte, 32<<10)
	for ; ; time.Sleep(restBetweenReads) {
		var failure error
		err := t.inotify.Read(func(uintptr) bool {
			failure = t.handleBatch(buffer)
			return failure != syscall.EAGAIN
		})
		if err = cmp.Or(err, failure); err == errRootGone || errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (t *tree) handleBatch(buffer []byte) error {
	t.handling.Lock()
	defer t.handling.Unlock()
	count, err := syscall.Read(t.descriptor, buffer)
	count = max(count, 0)
	t.handledBytes += int64(count)
	for rest := buffer[:count]; len(rest) > 0 && err == nil; {
		field := func(index int) uint32 { return binary.LittleEndian.Uint32(rest[4*index:]) }
		end := syscall.SizeofInotifyEvent + field(3)
		err = t.handle(int(int32(field(0))), field(1), field(2), string(bytes.TrimRight(rest[syscall.SizeofInotifyEvent:end], "\x00")))
		rest = rest[end:]
	}
	return err
}

// catchUp waits until the journal has all that happened before the call.
func (t *tree) catchUp() {
	handled, queued := t.progress()
	for wanted := handled + queued; handled < wanted && queued > 0; handled, queued = t.progress() {
		time.Sleep(restBetweenReads / 4)
	}
}

// progress counts the bytes of the kernel's events. A watch that has ended has none queued.
func (t *tree) progress() (handled, queued int64) {
	t.handling.Lock()
	defer t.handling.Unlock()
	var count int32
	// Both fail only for a watch that has ended.
	_ = t.inotify.Control(func(descriptor uintptr) {
		_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, descriptor, syscall.TIOCINQ, uintptr(unsafe.Pointer(&count)))
	})
	return t.handledBytes, int64(count)
}

func (t *tree) handle(number int, mask, cookie uint32, name string) error {
	if mask&syscall.IN_Q_OVERFLOW != 0 {
		t.journal.add(Event{Change: "overflow"})
		return t.addTree("", false)
	}
	folder, isKnown := t.folders[number]
	event := Event{Path: path.Join(folder, name), IsDirectory: mask&syscall.IN_ISDIR != 0}
	if t.detailed {
		event.Detail = details[mask&^syscall.IN_ISDIR]
	}
	switch {
	case !isKnown:
	case folder == "" && mask&(syscall.IN_DELETE_SELF|syscall.IN_MOVE_SELF|syscall.IN_IGNORED) != 0:
		t.journal.add(Event{Change: "removed", IsDirectory: true})
		return errRootGone
	case mask&syscall.IN_IGNORED != 0:
		delete(t.folders, number)
	case name == "" || t.exclude.Matches(event.Path):
	case strings.HasPrefix(name, files.DraftPrefix):
		t.replacement = cookie
	case mask&(syscall.IN_DELETE|syscall.IN_MOVED_FROM) != 0:
		event.Change = "removed"
		if t.journal.add(event); event.IsDirectory && mask&syscall.IN_MOVED_FROM != 0 {
			t.dropTree(event.Path)
		}
	case mask&syscall.IN_CREATE != 0 || mask&syscall.IN_MOVED_TO != 0 && cookie != t.replacement:
		event.Change = "created"
		if t.journal.add(event); event.IsDirectory && t.recursive {
			return t.addTree(event.Path, true)
		}
	case !t.isNameless(event.Path, name):
		event.Change = "changed"
		t.journal.add(event)
	}
	return nil
}

// isNameless knows a file without a name, which the kernel reports as "#" and its inode's number.
func (t *tree) isNameless(relative, name string) bool {
	if name[0] != '#' || strings.Trim(name[1:], "0123456789") != "" {
		return false
	}
	_, err := os.Lstat(t.root + "/" + relative)
	return err != nil
}
