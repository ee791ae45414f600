package process

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"catnap/guest/fault"
)

const (
	maxWriters = 1024
	endOfInput = "\x04"
)

var errCancelled = errors.New("the caller has left")

// Input says where some bytes stand among all that one writer sends. A writer that is unsure what
// arrived sends it again, and the process gets each byte once.
type Input struct {
	Writer string `json:"writer"`
	Offset int64  `json:"offset"`
	EOF    bool   `json:"eof"`
}

type inlet struct {
	file       *os.File
	isTerminal bool
	// Held by the one writer whose turn it is, who may wait long for the process to read.
	turn    chan struct{}
	taken   map[string]int64
	writers []string // the one that wrote last is last
}

func newInlet(file *os.File, isTerminal bool) *inlet {
	return &inlet{file: file, isTerminal: isTerminal, turn: make(chan struct{}, 1)}
}

// feed returns once the pipe or terminal has taken all of data.
func (i *inlet) feed(input Input, data io.Reader, cancelled <-chan struct{}) error {
	select {
	case i.turn <- struct{}{}:
		defer func() { <-i.turn }()
	case <-cancelled:
		return errCancelled
	}
	defer i.interruptOn(cancelled)()
	if input.EOF && i.isTerminal {
		data = io.MultiReader(data, strings.NewReader(endOfInput))
	}
	i.enrol(input)
	buffer := readBuffers.Get().(*[32 << 10]byte)
	defer readBuffers.Put(buffer)
	for position := input.Offset; ; {
		count, err := data.Read(buffer[:])
		if repeated := max(0, i.taken[input.Writer]-position); repeated < int64(count) {
			written, err := i.file.Write(buffer[repeated:count])
			i.taken[input.Writer] = position + repeated + int64(written)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return errCancelled
			} else if err != nil {
				return fault.New(fault.InputClosed, "the process has ended, or its input is closed")
			}
		}
		if position += int64(count); err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	if input.EOF && !i.isTerminal {
		i.file.Close()
	}
	return nil
}

func (i *inlet) enrol(input Input) {
	if i.taken == nil {
		i.taken = map[string]int64{}
	}
	if index := slices.Index(i.writers, input.Writer); index >= 0 {
		i.writers = slices.Delete(i.writers, index, index+1)
	} else if len(i.writers) == maxWriters {
		delete(i.taken, i.writers[0])
		i.writers = i.writers[1:]
	}
	i.writers = append(i.writers, input.Writer)
}

// interruptOn ends a write that waits when its caller leaves. Deadlines fail only on a closed file,
// where writes do not wait.
func (i *inlet) interruptOn(cancelled <-chan struct{}) (stop func()) {
	finished := make(chan struct{})
	go func() {
		select {
		case <-cancelled:
			_ = i.file.SetWriteDeadline(time.Unix(1, 0))
			<-finished
		case <-finished:
		}
	}()
	return func() {
		finished <- struct{}{}
		_ = i.file.SetWriteDeadline(time.Time{})
	}
}
