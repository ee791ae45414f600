// Package drive shows a shared drive as a filesystem. It keeps nothing unwritten past a file's close.
package drive

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// These mirror protocol/drives.ts and protocol/limits.ts.
const (
	chunkBytes   = 1 << 20
	maxFileBytes = 32 << 30
	maxNameBytes = 255
)

const (
	requestsAtOnce = 8
	cachedChunks   = 6
	// Counted while the guest runs. It outlasts a restart of the Worker or of hostd.
	patience = 60 * time.Second
	// By the wall clock. The Worker knows a repeat for ten minutes, and a later one could undo another's change.
	repeatWindow = 5 * time.Minute
)

// The first byte of an answer, as in hostd/drives/relay.ts.
const (
	outcomeDone = iota
	outcomeOtherLife
	outcomeTryAgain
)

// errOtherLife ends a change that was asked for before this guest was forked or rolled back.
var errOtherLife = errors.New("the sandbox has become another copy")

var errnoOfName = map[string]syscall.Errno{
	"ENOENT": syscall.ENOENT, "EEXIST": syscall.EEXIST, "ENOTDIR": syscall.ENOTDIR, "EISDIR": syscall.EISDIR,
	"ENOTEMPTY": syscall.ENOTEMPTY, "EINVAL": syscall.EINVAL, "ENOSPC": syscall.ENOSPC, "ESTALE": syscall.ESTALE,
	"EROFS": syscall.EROFS,
}

type node struct {
	ID           uint64 `json:"id"`
	Name         string `json:"name"`
	Type         string `json:"type"`
	Mode         uint32 `json:"mode"`
	Size         int64  `json:"size"`
	ModifiedAtMs int64  `json:"modifiedAtMs"`
	Version      int64  `json:"version"`
	Target       string `json:"target"`
}

type answer struct {
	Errno   string   `json:"errno"`
	Node    node     `json:"node"`
	Chunks  []string `json:"chunks"`
	Entries []node   `json:"entries"`
	HasMore bool     `json:"hasMore"`
}

type fields map[string]any

// store is one drive.
type store interface {
	life() string
	read(op string, f fields) (answer, error)
	change(life, op string, f fields) (answer, error)
	getChunk(id string) ([]byte, error)
	putChunk(data []byte) (string, error)
}

type Stream interface {
	io.ReadWriter
	Finish([]byte) error
}

type cachedChunk struct {
	id   string
	data []byte
}

// Client reaches all the drives of a sandbox through hostd.
type Client struct {
	open    func(first []byte) Stream
	current atomic.Pointer[string]
	turns   chan struct{}

	mutex sync.Mutex
	cache []cachedChunk // oldest first
}

func NewClient(open func(first []byte) Stream) *Client {
	c := &Client{open: open, turns: make(chan struct{}, requestsAtOnce)}
	c.SetLife("")
	return c
}

func (c *Client) SetLife(life string) { c.current.Store(&life) }

type head struct {
	Drive string `json:"drive"`
	Life  string `json:"life"`
	Op    string `json:"op"`
	ID    string `json:"id"`
}

func (c *Client) sendOnce(h head, body []byte) ([]byte, error) {
	c.turns <- struct{}{}
	defer func() { <-c.turns }()
	text, _ := json.Marshal(h) // strings alone
	first := append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)
	stream := c.open(binary.LittleEndian.AppendUint32(first, uint32(len(body))))
	defer stream.Finish(nil)
	if _, err := stream.Write(body); err != nil {
		return nil, err
	}
	return io.ReadAll(stream)
}

// send is pinned to the head's life if it has one, and otherwise goes on in whichever is current.
func (c *Client) send(h head, body []byte) ([]byte, error) {
	isPinned := h.Life != ""
	for start, pause := time.Now(), 20*time.Millisecond; time.Since(start) < patience; pause = min(2*pause, time.Second) {
		if !isPinned {
			h.Life = *c.current.Load()
		} else if time.Since(start.Round(0)) > repeatWindow {
			break
		}
		switch reply, err := c.sendOnce(h, body); {
		case err != nil || len(reply) == 0 || reply[0] == outcomeTryAgain || reply[0] == outcomeOtherLife && !isPinned:
			time.Sleep(pause)
		case reply[0] == outcomeOtherLife:
			return nil, errOtherLife
		case reply[0] == outcomeDone:
			return reply[1:], nil
		default:
			return nil, syscall.EIO
		}
	}
	return nil, syscall.EIO
}

type remote struct {
	*Client
	drive string
}

func (r remote) life() string { return *r.current.Load() }

func (r remote) call(h head, body []byte) (a answer, err error) {
	reply, err := r.send(h, body)
	if err == nil {
		err = json.Unmarshal(reply, &a)
	}
	if err != nil || a.Errno == "" {
		return a, err
	}
	if errno, isKnown := errnoOfName[a.Errno]; isKnown {
		return a, errno
	}
	return a, syscall.EIO
}

func encode(op string, f fields) []byte {
	f["op"] = op
	body, _ := json.Marshal(f) // strings and numbers
	return body
}

func (r remote) read(op string, f fields) (answer, error) {
	return r.call(head{Drive: r.drive, Op: "read"}, encode(op, f))
}

func (r remote) change(life, op string, f fields) (answer, error) {
	return r.call(head{r.drive, life, "change", strings.ToLower(rand.Text())}, encode(op, f))
}

func (r remote) putChunk(data []byte) (string, error) {
	a, err := r.call(head{Drive: r.drive, Op: "putChunk"}, data)
	if err == nil && len(a.Chunks) != 1 {
		err = syscall.EIO
	}
	if err != nil {
		return "", err
	}
	return a.Chunks[0], nil
}

func (r remote) getChunk(id string) ([]byte, error) {
	if data := r.remember(id, nil); data != nil {
		return data, nil
	}
	data, err := r.send(head{Drive: r.drive, Op: "getChunk", ID: id}, nil)
	if err == nil && len(data) == 0 {
		return nil, syscall.ESTALE // it belonged to a version that was replaced long ago
	}
	return r.remember(id, data), err
}

// remember returns the chunk if the cache has it or it is given, and makes it the newest.
func (c *Client) remember(id string, data []byte) []byte {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if index := slices.IndexFunc(c.cache, func(known cachedChunk) bool { return known.id == id }); index >= 0 {
		data = c.cache[index].data
		c.cache = slices.Delete(c.cache, index, index+1)
	}
	if data != nil {
		c.cache = append(slices.Delete(c.cache, 0, max(0, len(c.cache)+1-cachedChunks)), cachedChunk{id, data})
	}
	return data
}
