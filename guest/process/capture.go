package process

import (
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"catnap/guest/output"
)

const (
	maxHeadBytes = 1 << 20
	// The most that a pipe can hold unless root raises fs.pipe-max-size.
	maxPipeBytes = 1 << 20
)

var readBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// capture moves what a process writes to one pipe or terminal into its log.
type capture struct {
	source *os.File
	log    *output.Log
	kind   output.Kind
	// The start of it, for an exec's result.
	head      []byte
	headLimit int
	truncated bool
	stopped   chan error
}

// NewPipe returns the agent's end, which does not block, and the command's, which does. The command's
// user owns the pipe, or it could not open /dev/stdout.
func NewPipe(agentEnd int, uid uint32) (*os.File, int, error) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	// Neither call can fail for root on a new pipe.
	_ = syscall.Fchown(ends[0], int(uid), -1)
	_ = syscall.SetNonblock(ends[agentEnd], true)
	return os.NewFile(uintptr(ends[agentEnd]), "pipe"), ends[1-agentEnd], nil
}

func (c *capture) run() {
	buffer := readBuffers.Get().(*[32 << 10]byte)
	defer readBuffers.Put(buffer)
	for {
		count, err := c.source.Read(buffer[:])
		if err != nil {
			c.stopped <- err
			return
		}
		c.keep(buffer[:count])
	}
}

func (c *capture) keep(chunk []byte) {
	c.log.Append(c.kind, chunk)
	room := c.headLimit - len(c.head)
	c.truncated = c.truncated || len(chunk) > room
	c.head = append(c.head, chunk[:min(room, len(chunk))]...)
}

// finish takes what the ended process left behind, and reports whether every writer has closed its end.
// It does not wait for that, since a background child may never do so.
func (c *capture) finish() (ended bool) {
	// Deadlines fail only on a closed file, and nothing has closed this one.
	_ = c.source.SetReadDeadline(time.Unix(1, 0))
	if <-c.stopped == io.EOF {
		return true
	}
	_ = c.source.SetReadDeadline(time.Time{})
	connection, err := c.source.SyscallConn()
	if err != nil {
		return true
	}
	buffer := readBuffers.Get().(*[32 << 10]byte)
	defer readBuffers.Put(buffer)
	err = connection.Read(func(descriptor uintptr) bool {
		for total := 0; total < maxPipeBytes; {
			count, _ := syscall.Read(int(descriptor), buffer[:]) // -1 when there is nothing
			if count <= 0 {
				ended = count == 0
				break
			}
			c.keep(buffer[:count])
			total += count
		}
		return true
	})
	return ended || err != nil
}

// dropRest reads what background children write later, so that they never block.
func dropRest(pipe *os.File) {
	defer pipe.Close()
	_, _ = io.Copy(io.Discard, pipe) // an error ends the pipe as its end does
}
