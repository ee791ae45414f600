package watch

import "sync"

const (
	maxEvents    = 20_000
	maxPathBytes = 1 << 20
)

// Event mirrors GuestFileEvent in hostd/channel/guest-replies.ts. A Change of "overflow" says that some are missing.
type Event struct {
	Seq         int64  `json:"seq"`
	Change      string `json:"change"`
	Path        string `json:"path"`
	IsDirectory bool   `json:"isDirectory"`
	// "moved" for a removal by a rename, and "attributes" for a change of those alone.
	Detail string `json:"detail,omitempty"`
}

// Journal keeps a watch's newest events, numbered from 1, for readers who come back.
type Journal struct {
	mutex     sync.Mutex
	events    []Event
	pathBytes int
	last      int64
	// The highest number that any reader has seen or skipped.
	seen    int64
	ended   bool
	failure error
	changed chan struct{}
}

func newJournal() *Journal { return &Journal{changed: make(chan struct{})} }

func (j *Journal) add(event Event) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	// A file that is written in many steps is one change, until someone has been told of it.
	if event.Seq = j.last; j.last > j.seen && event.Change == "changed" && j.events[len(j.events)-1] == event {
		return
	}
	j.last++
	event.Seq = j.last
	j.events, j.pathBytes = append(j.events, event), j.pathBytes+len(event.Path)
	for len(j.events) > maxEvents || j.pathBytes > maxPathBytes {
		j.events, j.pathBytes = j.events[1:], j.pathBytes-len(j.events[0].Path)
	}
	j.notify()
}

func (j *Journal) notify() {
	close(j.changed)
	j.changed = make(chan struct{})
}

func (j *Journal) end(failure error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.ended, j.failure = true, failure
	j.notify()
}

// Now is the number after which a new reader starts.
func (j *Journal) Now() int64 {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.seen = j.last
	return j.last
}

// After returns the events that follow seq. changed is nil once the watch has ended, with any failure.
func (j *Journal) After(seq int64) (events []Event, changed <-chan struct{}, failure error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if dropped := j.last - int64(len(j.events)); seq < dropped || seq > j.last {
		events, seq = []Event{{Seq: dropped, Change: "overflow"}}, dropped
	}
	events = append(events, j.events[len(j.events)-int(j.last-seq):]...)
	j.seen = j.last
	if j.ended {
		return events, nil, j.failure
	}
	return events, j.changed, nil
}
