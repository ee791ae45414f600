package drive

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// Past this many, changed chunks are sent ahead, so that a large file needs little of the sandbox's disk.
	maxDirtyChunks = 32
	uploadsAtOnce  = 4
)

// file is a drive's file while it is open. Its users hold its mutex.
type file struct {
	sync.Mutex
	store   store
	newFile func() (*os.File, error)
	// The life in which it was opened. In any other, it is saved only over the version that it was read as.
	life    string
	handles int

	node   node
	chunks []string // "" is zeros, and a chunk that is short is followed by zeros
	// The chunks that are in scratch, each at its own offset.
	dirty     map[int]bool
	scratch   *os.File
	isChanged bool
	// Its name was removed from this guest, so there is nothing to save it to.
	isUnlinked bool
	isStale    bool
}

func countChunks(size int64) int { return int((size + chunkBytes - 1) / chunkBytes) }

func (f *file) load() error {
	a, err := f.store.read("open", fields{"id": f.node.ID})
	if err == nil {
		f.node, f.chunks = a.Node, a.Chunks
	}
	return err
}

func (f *file) readChunk(index int, offset int, into []byte) error {
	count := 0
	if f.dirty[index] {
		var err error
		if count, err = f.scratch.ReadAt(into, int64(index)*chunkBytes+int64(offset)); err != nil && err != io.EOF {
			return err
		}
	} else if id := f.chunks[index]; id != "" {
		data, err := f.store.getChunk(id)
		if err != nil {
			return err
		}
		count = copy(into, data[min(offset, len(data)):])
	}
	clear(into[count:])
	return nil
}

func (f *file) read(offset int64, length int) ([]byte, error) {
	data := make([]byte, max(0, min(int64(length), f.node.Size-offset)))
	for done := 0; done < len(data); {
		index, within := int((offset+int64(done))/chunkBytes), int((offset+int64(done))%chunkBytes)
		piece := data[done:min(len(data), done+chunkBytes-within)]
		if err := f.readChunk(index, within, piece); err != nil {
			return nil, err
		}
		done += len(piece)
	}
	return data, nil
}

// makeDirty brings a chunk into scratch.
func (f *file) makeDirty(index int) (err error) {
	if f.dirty[index] {
		return nil
	}
	if f.scratch == nil {
		if f.scratch, err = f.newFile(); err != nil {
			return err
		}
	}
	if id := f.chunks[index]; id != "" {
		data, err := f.store.getChunk(id)
		if err != nil {
			return err
		}
		if _, err := f.scratch.WriteAt(data, int64(index)*chunkBytes); err != nil {
			return err
		}
	}
	f.dirty[index] = true
	return nil
}

func (f *file) resize(size int64) error {
	count := countChunks(size)
	switch {
	case f.isStale:
		return syscall.ESTALE
	case size > maxFileBytes:
		return syscall.EFBIG
	case size < f.node.Size && size%chunkBytes != 0:
		if err := f.makeDirty(count - 1); err != nil {
			return err
		}
	}
	if size < f.node.Size && f.scratch != nil {
		if err := f.scratch.Truncate(size); err != nil {
			return err
		}
	}
	maps.DeleteFunc(f.dirty, func(index int, _ bool) bool { return index >= count })
	f.chunks = append(f.chunks[:min(count, len(f.chunks))], make([]string, max(0, count-len(f.chunks)))...)
	f.node.Size, f.node.ModifiedAtMs, f.isChanged = size, time.Now().UnixMilli(), true
	return nil
}

func (f *file) write(offset int64, data []byte) error {
	if len(f.dirty) >= maxDirtyChunks && !f.dirty[int(offset/chunkBytes)] {
		if err := f.sendDirty(); err != nil {
			return err
		}
	}
	end := offset + int64(len(data))
	if err := f.resize(max(f.node.Size, end)); err != nil || len(data) == 0 {
		return err
	}
	for index := int(offset / chunkBytes); index < countChunks(end); index++ {
		if err := f.makeDirty(index); err != nil {
			return err
		}
	}
	_, err := f.scratch.WriteAt(data, offset)
	return err
}

// sendDirty uploads the changed chunks. Nobody else sees them until save.
func (f *file) sendDirty() error {
	for batch := range slices.Chunk(slices.Collect(maps.Keys(f.dirty)), uploadsAtOnce) {
		failures := make([]error, len(batch))
		var uploads sync.WaitGroup
		for slot, index := range batch {
			uploads.Add(1)
			go func() {
				defer uploads.Done()
				data := make([]byte, min(chunkBytes, f.node.Size-int64(index)*chunkBytes))
				if failures[slot] = f.readChunk(index, 0, data); failures[slot] == nil {
					f.chunks[index], failures[slot] = f.store.putChunk(data)
				}
			}()
		}
		uploads.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
	}
	f.discardScratch()
	return nil
}

func (f *file) discardScratch() {
	if f.scratch != nil {
		f.scratch.Close()
	}
	f.scratch = nil
	clear(f.dirty)
}

// save makes this content the file's, for everyone who opens it from now on.
func (f *file) save() error {
	if f.isStale {
		return syscall.ESTALE
	}
	if !f.isChanged || f.isUnlinked {
		return nil
	}
	if err := f.sendDirty(); err != nil {
		return err
	}
	for {
		life := f.store.life()
		commit := fields{"id": f.node.ID, "size": f.node.Size, "chunks": append([]string{}, f.chunks...), "modifiedAtMs": f.node.ModifiedAtMs}
		if life != f.life {
			commit["ifVersion"] = f.node.Version
		}
		a, err := f.store.change(life, "commit", commit)
		switch {
		case err == nil:
			f.node, f.isChanged = a.Node, false
		case err == errOtherLife && life != f.store.life():
			continue
		case err == syscall.ESTALE || err == syscall.ENOENT:
			f.isStale, err = true, syscall.ESTALE
		}
		return err
	}
}
