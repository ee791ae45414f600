package code

import (
	"encoding/json"
	"sync"

	"catnap/guest/fault"
	"catnap/guest/output"
)

// These mirror LIMITS in protocol/limits.ts.
const (
	maxResultBytes = 8 << 20
	maxEventsBytes = 32 << 20
)

// Cell mirrors GuestCell in protocol/guest.ts.
type Cell struct {
	Language  string            `json:"language"`
	Context   string            `json:"context"`
	Code      string            `json:"code"`
	Cwd       string            `json:"cwd"`
	User      string            `json:"user"`
	Env       map[string]string `json:"env"`
	Sudo      bool              `json:"sudo"`
	TimeoutMs int64             `json:"timeoutMs"`
}

type Failure struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// Ending mirrors GuestCodeEnding in hostd/channel/guest-replies.ts.
type Ending struct {
	Error      *Failure `json:"error"`
	Truncated  bool     `json:"truncated"`
	DurationMs int64    `json:"durationMs"`
}

// Execution is one run of a cell. Its events are lines of JSON.
type Execution struct {
	ID      string `json:"id"`
	Context string `json:"context"`
	// Number counts the cells of its context, from 1.
	Number int `json:"number"`

	cell        Cell
	events      *output.Log
	done        chan struct{}
	interrupted chan struct{}

	mutex sync.Mutex
	// The first bytes of a character, of stdout and of stderr.
	partial [2][]byte
	ending  Ending
}

// Interrupt stops it if it runs, and keeps it from running if it waits.
func (e *Execution) Interrupt() {
	select {
	case e.interrupted <- struct{}{}:
	default:
	}
}

func (e *Execution) print(kind output.Kind, data []byte) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	data, e.partial[kind] = output.SplitWhole(append(e.partial[kind], data...))
	e.addText(kind, data)
}

func (e *Execution) addText(kind output.Kind, data []byte) {
	if len(data) > 0 {
		line, _ := json.Marshal(map[string]string{"type": [...]string{"stdout", "stderr"}[kind], "text": string(data)}) // strings alone
		// Half of the room stays for results, so that a chart is not lost to the log before it.
		e.add(append(line, '\n'), maxEventsBytes/2)
	}
}

// addResult takes nil for one that was too large.
func (e *Execution) addResult(line []byte) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.add(line, maxEventsBytes)
}

func (e *Execution) add(line []byte, limit int64) {
	if end, closed, _ := e.events.State(); closed {
		return
	} else if line == nil || end+int64(len(line)) > limit {
		e.ending.Truncated = true
		return
	}
	e.events.Append(output.Stdout, line)
}

func (e *Execution) end(failure *Failure, durationMs int64) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for kind, rest := range e.partial {
		e.addText(output.Kind(kind), rest)
	}
	e.ending.Error, e.ending.DurationMs, e.cell = failure, durationMs, Cell{}
	e.events.Close()
	close(e.done)
}

// Done is closed once it has ended.
func (e *Execution) Done() <-chan struct{} { return e.done }

// Follow sends all its events, in pieces that need not be whole lines. It calls idle before it waits for more.
func (e *Execution) Follow(send func([]byte) error, idle func() error, cancelled <-chan struct{}) (Ending, error) {
	var piece []byte
	for offset := int64(0); ; {
		end, closed, changed := e.events.State()
		for offset < end {
			piece = piece[:0]
			next := e.events.Read(offset, func(_ output.Kind, _ int64, data []byte) { piece = append(piece, data...) })
			if next != offset+int64(len(piece)) {
				return Ending{}, fault.New(fault.ResultExpired, "the code ran, but its output has made way for newer output, or did not fit on the disk")
			}
			if err := send(piece); err != nil {
				return Ending{}, err
			}
			offset = next
		}
		if closed {
			<-e.done
			return e.ending, nil
		}
		if err := idle(); err != nil {
			return Ending{}, err
		}
		select {
		case <-changed:
		case <-cancelled:
			return Ending{}, fault.New(fault.Failed, "the call was cancelled")
		}
	}
}
