// Package output keeps what processes write, so that it can be read again from any offset.
package output

import (
	"bytes"
	"encoding/binary"
	"os"
	"sort"
	"sync"
)

type Kind uint16

const (
	Stdout Kind = iota
	Stderr
)

const (
	// KeptBytes is how much of its newest output a process keeps, at least.
	KeptBytes = 256 << 20

	// A block is a run of records, each a 16-bit header (the kind, then 15 bits of length) and its bytes.
	blockBytes     = 64 << 10
	headerBytes    = 2
	maxRecordBytes = 1<<15 - 1
	// A closed log with less than this never touches the disk.
	smallBytes = 4 << 10
)

var blockBuffers = sync.Pool{New: func() any { return new([blockBytes]byte) }}

type block struct {
	start, end int64
	slot, size int32
}

// Log has its newest block in memory, and the others in slots of one nameless file. It never makes a
// writer wait for a reader: what is too old, or did not fit on the disk, is missing when it is read.
type Log struct {
	newFile   func() (*os.File, error)
	keptBytes int64

	mutex      sync.Mutex
	file       *os.File
	blocks     []block
	slots      int32
	spareSlots []int32
	tail       []byte
	tailStart  int64
	lastHeader int
	end        int64
	closed     bool
	changed    chan struct{}
}

func NewLog(newFile func() (*os.File, error)) *Log {
	return &Log{newFile: newFile, keptBytes: KeptBytes}
}

func (l *Log) Append(kind Kind, data []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for len(data) > 0 {
		if len(l.tail)+headerBytes >= blockBytes {
			l.spill()
		}
		length := l.openRecord(kind)
		count := min(len(data), maxRecordBytes-length, blockBytes-len(l.tail))
		l.tail = append(l.tail, data[:count]...)
		binary.LittleEndian.PutUint16(l.tail[l.lastHeader:], uint16(kind)<<15|uint16(length+count))
		l.end += int64(count)
		data = data[count:]
	}
	l.notify()
}

// openRecord makes the tail's last record one of this kind that has room, and returns its length.
func (l *Log) openRecord(kind Kind) int {
	if len(l.tail) > 0 {
		if last, length := readHeader(l.tail[l.lastHeader:]); last == kind && length < maxRecordBytes {
			return length
		}
	}
	l.lastHeader = len(l.tail)
	l.tail = append(l.tail, 0, 0)
	return 0
}

func readHeader(record []byte) (Kind, int) {
	header := binary.LittleEndian.Uint16(record)
	return Kind(header >> 15), int(header & maxRecordBytes)
}

// spill empties the tail. On a full disk the oldest block makes way; if there is none, the tail is lost.
func (l *Log) spill() {
	for len(l.blocks) > 0 && l.end-l.blocks[0].end >= l.keptBytes {
		l.dropOldest()
	}
	if !l.store() && len(l.blocks) > 0 {
		l.dropOldest()
		l.store()
	}
	l.tail, l.tailStart = l.tail[:0], l.end
}

func (l *Log) dropOldest() {
	l.spareSlots, l.blocks = append(l.spareSlots, l.blocks[0].slot), l.blocks[1:]
}

func (l *Log) store() bool {
	if l.file == nil {
		file, err := l.newFile()
		if err != nil {
			return false
		}
		l.file = file
	}
	slot, spare := l.slots, len(l.spareSlots)
	if spare > 0 {
		slot = l.spareSlots[spare-1]
	}
	if _, err := l.file.WriteAt(l.tail, int64(slot)*blockBytes); err != nil {
		return false
	}
	if spare > 0 {
		l.spareSlots = l.spareSlots[:spare-1]
	} else {
		l.slots++
	}
	l.blocks = append(l.blocks, block{start: l.tailStart, end: l.end, slot: slot, size: int32(len(l.tail))})
	return true
}

// Read visits at most one block of what is kept from offset on, and returns the offset after it. It
// returns offset itself only at the end. visit must neither block nor keep its data.
func (l *Log) Read(offset int64, visit func(kind Kind, offset int64, data []byte)) (next int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	records, position := l.tail, l.tailStart
	if i := sort.Search(len(l.blocks), func(i int) bool { return l.blocks[i].end > offset }); i < len(l.blocks) {
		buffer := blockBuffers.Get().(*[blockBytes]byte)
		defer blockBuffers.Put(buffer)
		found := l.blocks[i]
		records, position = buffer[:found.size], found.start
		if _, err := l.file.ReadAt(records, int64(found.slot)*blockBytes); err != nil {
			return found.end
		}
	}
	for len(records) >= headerBytes {
		kind, length := readHeader(records)
		data := records[headerBytes:min(len(records), headerBytes+length)]
		if skipped := max(0, offset-position); skipped < int64(len(data)) {
			visit(kind, position+skipped, data[skipped:])
		}
		records, position = records[headerBytes+len(data):], position+int64(len(data))
	}
	return max(offset, position)
}

// State also returns a channel that is closed at the next change.
func (l *Log) State() (end int64, closed bool, changed <-chan struct{}) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.end, l.closed, l.changed
}

func (l *Log) notify() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// Nudge wakes the readers, for a change that is not in the bytes.
func (l *Log) Nudge() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.notify()
}

func (l *Log) Close() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.closed = true
	l.notify()
}

// Shrink frees a closed log's memory, and returns what it takes on the disk.
func (l *Log) Shrink() (diskBytes int64) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.tail) > smallBytes && l.store() {
		l.tail, l.tailStart = nil, l.end
	}
	l.tail = bytes.Clone(l.tail)
	return int64(l.slots) * blockBytes
}

// Discard drops all of a closed log's bytes.
func (l *Log) Discard() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.file != nil {
		l.file.Close()
	}
	l.file, l.blocks, l.slots, l.spareSlots, l.tail, l.tailStart = nil, nil, 0, nil, nil, l.end
}
