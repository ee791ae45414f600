// Package watch reports changes to the files below a folder.
package watch

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"catnap/guest/account"
	"catnap/guest/fault"
	"catnap/guest/files"
	"catnap/guest/pattern"
)

const (
	maxWatches = 32
	// How long a watch outlives its last reader, who may come back. Standby does not count.
	linger = 2 * time.Minute
)

// Settings are the same for all readers who share a watch.
type Settings struct {
	Target    files.Target
	Recursive bool
	Exclude   []string
	// Detailed gives events their Detail.
	Detailed bool
}

type Watch struct {
	ID string
	*Journal

	key     string
	folder  os.FileInfo
	inotify *os.File
	catchUp func()
	readers int
	leftAt  time.Time
}

type Watches struct {
	mutex sync.Mutex
	open  map[string]*Watch
}

func NewWatches() *Watches { return &Watches{open: map[string]*Watch{}} }

// Join returns once every folder is being watched. The caller must Leave.
func (s *Watches) Join(settings Settings) (*Watch, error) {
	key, _ := json.Marshal(settings) // holds only strings and booleans
	var folder os.FileInfo
	if err := settings.Target.With(func(path string, _ account.Account) (err error) {
		folder, err = os.Stat(path)
		return err
	}); err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	w := s.open[string(key)]
	// A watch that has expired, or whose path now leads elsewhere, is left to end.
	if w == nil || !os.SameFile(w.folder, folder) || w.readers == 0 && time.Since(w.leftAt) > linger-time.Second {
		delete(s.open, string(key))
		if err := s.makeRoom(); err != nil {
			return nil, err
		}
		w = &Watch{ID: strings.ToLower(rand.Text()[:12]), Journal: newJournal(), key: string(key), folder: folder}
		if err := s.start(w, settings); err != nil {
			return nil, err
		}
		s.open[w.key] = w
	}
	w.readers++
	w.expireAt(time.Time{})
	return w, nil
}

func (s *Watches) Leave(w *Watch) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if w.readers--; w.readers == 0 {
		w.leftAt = time.Now()
		w.expireAt(w.leftAt.Add(linger))
	}
}

func (w *Watch) expireAt(deadline time.Time) {
	_ = w.inotify.SetReadDeadline(deadline) // fails only for a watch that has ended
}

func (s *Watches) makeRoom() error {
	if len(s.open) < maxWatches {
		return nil
	}
	var oldest *Watch
	for _, w := range s.open {
		if w.readers == 0 && (oldest == nil || w.leftAt.Before(oldest.leftAt)) {
			oldest = w
		}
	}
	if oldest == nil {
		return fault.New(fault.Busy, "the sandbox has %d different watches, which is its limit", maxWatches)
	}
	delete(s.open, oldest.key)
	oldest.expireAt(time.Now())
	return nil
}

// start keeps the watch on the thread that has its user's permissions, for the folders that appear later.
func (s *Watches) start(w *Watch, settings Settings) error {
	exclude, err := pattern.Anywhere(settings.Exclude...)
	if err != nil {
		return err
	}
	descriptor, err := syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK)
	if err != nil {
		return fault.New(fault.Busy, "the sandbox cannot start another watch: %v", err)
	}
	w.inotify = os.NewFile(uintptr(descriptor), "inotify")
	raw, _ := w.inotify.SyscallConn() // fails only for a nil file
	t := &tree{recursive: settings.Recursive, detailed: settings.Detailed, exclude: exclude, journal: w.Journal, inotify: raw, descriptor: descriptor, folders: map[int]string{}}
	w.catchUp = t.catchUp
	started := make(chan error, 2)
	go func() {
		err := settings.Target.With(func(root string, _ account.Account) error {
			t.root = root
			if err := t.addTree("", false); err != nil {
				return err
			}
			started <- nil
			return t.run()
		})
		started <- err
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if s.open[w.key] == w {
			delete(s.open, w.key)
		}
		w.end(err)
		w.inotify.Close()
	}()
	return <-started
}
