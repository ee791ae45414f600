package drive

import (
	"os"
	"sync"
	"syscall"
)

// tree is one mounted drive: its open files and folders, over the store.
type tree struct {
	store   store
	newFile func() (*os.File, error)

	mutex sync.Mutex
	// The file that a new open of a node joins.
	byNode     map[uint64]*file
	files      map[uint64]*file
	listings   map[uint64]*listing
	lastHandle uint64
}

// listing is as much of a folder as has been read.
type listing struct {
	entries []node
	hasMore bool
}

func newTree(s store, newFile func() (*os.File, error)) *tree {
	return &tree{store: s, newFile: newFile, byNode: map[uint64]*file{}, files: map[uint64]*file{}, listings: map[uint64]*listing{}}
}

// gone tells the kernel that a node it remembers no longer exists, whereupon it looks the name up again.
func gone(err error) error {
	if err == syscall.ENOENT {
		return syscall.ESTALE
	}
	return err
}

func (t *tree) change(op string, f fields) (answer, error) {
	return t.store.change(t.store.life(), op, f)
}

// ifOpen runs work, and says so, if this guest has the node open.
func (t *tree) ifOpen(id uint64, work func(*file)) bool {
	t.mutex.Lock()
	f := t.byNode[id]
	t.mutex.Unlock()
	if f == nil {
		return false
	}
	f.Lock()
	defer f.Unlock()
	if f.isStale || f.node.Type == "" {
		return false
	}
	work(f)
	return true
}

// asSeenHere gives the size that the kernel must go by: that of the content which it reads and appends to.
func (t *tree) asSeenHere(n node) node {
	t.ifOpen(n.ID, func(f *file) {
		if f.life != t.store.life() && !f.isChanged {
			return
		}
		if !f.isChanged && f.node.Version < n.Version {
			_ = f.load() // it then stays at the version that it has
		}
		n.Size = f.node.Size
		if f.isChanged {
			n.ModifiedAtMs = f.node.ModifiedAtMs
		}
	})
	return n
}

func (t *tree) lookup(parent uint64, name string) (node, error) {
	a, err := t.store.read("lookup", fields{"parent": parent, "name": name})
	return t.asSeenHere(a.Node), err
}

func (t *tree) stat(id uint64) (n node, err error) {
	isLocal := false
	t.ifOpen(id, func(f *file) { n, isLocal = f.node, f.isChanged || f.isUnlinked })
	if isLocal {
		return n, nil
	}
	a, err := t.store.read("stat", fields{"id": id})
	if err == syscall.ENOENT && n.ID != 0 {
		return n, nil
	}
	return t.asSeenHere(a.Node), gone(err)
}

// noteRemoved is for a node whose name this guest has removed or replaced.
func (t *tree) noteRemoved(a answer, err error) error {
	if err == nil {
		t.ifOpen(a.Node.ID, func(f *file) { f.isUnlinked = true })
	}
	return err
}

func (t *tree) touch(id uint64, mode *uint32, modifiedAtMs *int64) error {
	change, isUnlinked := fields{"id": id}, false
	if mode != nil {
		change["mode"] = *mode
	}
	if modifiedAtMs != nil {
		change["modifiedAtMs"] = *modifiedAtMs
	}
	t.ifOpen(id, func(f *file) {
		if isUnlinked = f.isUnlinked; mode != nil {
			f.node.Mode = *mode
		}
		if modifiedAtMs != nil {
			f.node.ModifiedAtMs = *modifiedAtMs
		}
	})
	if isUnlinked || len(change) == 1 {
		return nil
	}
	_, err := t.change("touch", change)
	return gone(err)
}

func (t *tree) newHandle() uint64 {
	t.lastHandle++
	return t.lastHandle
}

// join returns a handle on the node's open file, which is a new one if the known one is of no use.
func (t *tree) join(id uint64, useless *file) (uint64, *file) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	f, life := t.byNode[id], t.store.life()
	if f == nil || f == useless || f.life != life {
		f = &file{store: t.store, newFile: t.newFile, life: life, node: node{ID: id}, dirty: map[int]bool{}}
		t.byNode[id] = f
	}
	f.handles++
	handle := t.newHandle()
	t.files[handle] = f
	return handle, f
}

// open reads the latest version, unless the node has just been made or has changes here.
func (t *tree) open(id uint64, created *node, truncates bool) (handle uint64, err error) {
	handle, f := t.join(id, nil)
	f.Lock()
	if f.isStale {
		f.Unlock()
		_ = t.release(handle) // its other handles report that it is stale
		handle, f = t.join(id, f)
		f.Lock()
	}
	if created != nil {
		f.node = *created
	} else if !f.isChanged && !f.isUnlinked {
		err = gone(f.load())
	}
	if err == nil && truncates && created == nil {
		err = f.resize(0)
	}
	f.Unlock()
	if err != nil {
		_ = t.release(handle) // the first error is the one to report
	}
	return handle, err
}

func (t *tree) withFile(handle uint64, work func(*file) error) error {
	t.mutex.Lock()
	f := t.files[handle]
	t.mutex.Unlock()
	if f == nil {
		return syscall.EBADF
	}
	f.Lock()
	defer f.Unlock()
	return work(f)
}

// release saves what a mapping wrote after the close. A file with other handles is saved when they are closed.
func (t *tree) release(handle uint64) error {
	return t.withFile(handle, func(f *file) (err error) {
		isLast := func() bool {
			t.mutex.Lock()
			defer t.mutex.Unlock()
			return f.handles == 1
		}
		if isLast() {
			err = f.save()
		}
		t.mutex.Lock()
		defer t.mutex.Unlock()
		delete(t.files, handle)
		if f.handles--; f.handles == 0 {
			f.discardScratch()
			if t.byNode[f.node.ID] == f {
				delete(t.byNode, f.node.ID)
			}
		}
		return err
	})
}

// truncate without a handle is saved at once.
func (t *tree) truncate(id uint64, size int64) error {
	handle, err := t.open(id, nil, false)
	if err != nil {
		return err
	}
	defer t.release(handle)
	return t.withFile(handle, func(f *file) error {
		if err := f.resize(size); err != nil {
			return err
		}
		return f.save()
	})
}

func (t *tree) openFolder() uint64 {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	handle := t.newHandle()
	t.listings[handle] = &listing{}
	return handle
}

func (t *tree) closeFolder(handle uint64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.listings, handle)
}

// list returns entries from a position on, and none at the end. The kernel reads a handle from one thread at a time.
func (t *tree) list(id, handle uint64, position int) ([]node, error) {
	t.mutex.Lock()
	l := t.listings[handle]
	t.mutex.Unlock()
	if l == nil {
		return nil, syscall.EBADF
	}
	if position == 0 {
		l.entries, l.hasMore = []node{{ID: id, Name: ".", Type: "directory"}, {ID: id, Name: "..", Type: "directory"}}, true
	}
	for l.hasMore && (position >= len(l.entries) || len(l.entries) == 2) {
		after := ""
		if len(l.entries) > 2 {
			after = l.entries[len(l.entries)-1].Name
		}
		a, err := t.store.read("list", fields{"id": id, "after": after})
		if err != nil {
			return nil, err
		}
		l.entries, l.hasMore = append(l.entries, a.Entries...), a.HasMore
	}
	return l.entries[min(position, len(l.entries)):], nil
}
