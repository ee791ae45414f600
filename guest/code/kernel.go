package code

import (
	"bufio"
	"bytes"
	_ "embed"
	"encoding/json"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"catnap/guest/account"
	"catnap/guest/output"
	"catnap/guest/process"
)

var (
	//go:embed kernel.py
	pythonSource []byte
	//go:embed kernel.cjs
	javascriptSource []byte
)

var languages = map[string]struct {
	program []string
	source  []byte
}{
	"python": {[]string{"python3"}, pythonSource},
	// Node would otherwise abort when a loop in a callback is ended.
	"javascript": {[]string{"node", "--no-force-async-hooks-checks"}, javascriptSource},
}

// order is a line to a kernel, on its descriptor 3.
type order struct {
	Code string `json:"code"`
	// Nil removes a variable.
	Env map[string]*string `json:"env,omitempty"`
	// Given with the first cell of its user, since a template starts a kernel before there is a workspace.
	Cwd       string `json:"cwd,omitempty"`
	Reseed    bool   `json:"reseed"`
	Interrupt bool   `json:"interrupt"`
}

// notice is a line from a kernel that is no result: "began" and then "ended", for each cell.
type notice struct {
	Type  string   `json:"type"`
	Error *Failure `json:"error"`
}

// kernel is the process that holds a context's variables. It reads its own program from its input.
type kernel struct {
	process  *process.Process
	language string
	socket   *os.File
	outputs  [2]*os.File
	notices  chan notice
	// Whether it has begun a cell.
	isUp bool
	// Nil between cells, when output is dropped.
	current atomic.Pointer[Execution]
	// Held from reading output until it is added, so that nothing overtakes it.
	reading sync.Mutex
	buffer  [16 << 10]byte
	// Closed once the process has ended and its last output has been read.
	ended chan struct{}
}

func startKernel(table *process.Table, name string, cell Cell) (*kernel, error) {
	owner, err := account.Lookup(cell.User)
	if err != nil {
		return nil, err
	}
	k := &kernel{language: cell.Language, notices: make(chan notice, 2), ended: make(chan struct{})}
	theirs, err := k.connect(owner.UID)
	if err == nil {
		language := languages[cell.Language]
		k.process, err = table.Start(process.Command{ID: process.NewID(), Argv: slices.Concat(language.program, []string{"-", "catnap-context", name}),
			Cwd: cell.Cwd, User: cell.User, Env: cell.Env, Sudo: cell.Sudo, Attached: theirs}, language.source)
	}
	for _, descriptor := range theirs {
		syscall.Close(int(descriptor))
	}
	if err != nil {
		k.close()
		return nil, err
	}
	for kind := range k.outputs {
		go k.followOutput(output.Kind(kind))
	}
	go k.followNotices()
	go func() {
		<-k.process.Done
		k.drain()
		k.close()
		close(k.ended)
	}()
	return k, nil
}

// connect returns the kernel's ends, as far as it got.
func (k *kernel) connect(uid uint32) (theirs []uintptr, err error) {
	for kind := range k.outputs {
		ours, end, err := process.NewPipe(0, uid)
		if err != nil {
			return theirs, err
		}
		k.outputs[kind], theirs = ours, append(theirs, uintptr(end))
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return theirs, err
	}
	_ = syscall.SetNonblock(pair[0], true) // cannot fail for a new socket
	k.socket = os.NewFile(uintptr(pair[0]), "kernel")
	return append(theirs, uintptr(pair[1])), nil
}

func (k *kernel) close() {
	for _, file := range append(k.outputs[:], k.socket) {
		_ = file.Close() // one that was never made is nil
	}
}

// take moves what is in a pipe now, and says whether every writer has closed it. A pipe holds no more than it reads.
func (k *kernel) take(kind output.Kind, descriptor uintptr) (isEmpty, isClosed bool) {
	const maxPipeBytes = 1 << 20
	k.reading.Lock()
	defer k.reading.Unlock()
	for range maxPipeBytes / len(k.buffer) {
		count, _ := syscall.Read(int(descriptor), k.buffer[:]) // -1 when there is nothing
		if count <= 0 {
			return true, count == 0
		}
		if execution := k.current.Load(); execution != nil {
			execution.print(kind, k.buffer[:count])
		}
	}
	return false, false
}

func (k *kernel) followOutput(kind output.Kind) {
	pipe, err := k.outputs[kind].SyscallConn()
	for isClosed := false; err == nil && !isClosed; {
		err = pipe.Read(func(descriptor uintptr) (goOn bool) {
			var isEmpty bool
			isEmpty, isClosed = k.take(kind, descriptor)
			return !isEmpty || isClosed
		})
	}
}

func (k *kernel) drain() {
	for kind, file := range k.outputs {
		if pipe, err := file.SyscallConn(); err == nil {
			_ = pipe.Control(func(descriptor uintptr) { k.take(output.Kind(kind), descriptor) }) // closed, it has nothing
		}
	}
}

// readLine returns nil for one that is too long.
func readLine(lines *bufio.Reader, maxBytes int) (line []byte, err error) {
	for isTooLong := false; ; {
		piece, err := lines.ReadSlice('\n')
		if isTooLong = isTooLong || len(line)+len(piece) > maxBytes; isTooLong {
			line = nil
		} else {
			line = append(line, piece...)
		}
		if err != bufio.ErrBufferFull {
			return line, err
		}
	}
}

func (k *kernel) followNotices() {
	for lines := bufio.NewReaderSize(k.socket, 16<<10); ; {
		line, err := readLine(lines, maxResultBytes)
		if err != nil {
			// Code that has closed the descriptor has left a kernel that can never answer.
			if err == io.EOF {
				k.killSoon()
			}
			return
		}
		k.drain()
		var said notice
		switch execution := k.current.Load(); {
		case execution == nil:
		case line == nil || bytes.HasPrefix(line, []byte(`{"type":"result"`)):
			execution.addResult(line)
		case json.Unmarshal(line, &said) == nil:
			select {
			case k.notices <- said:
			case <-k.ended:
			}
		}
	}
}

// send does not wait, since a kernel that is starting reads nothing yet. One that has ended is noticed by its exit.
func (k *kernel) send(next order) {
	line, _ := json.Marshal(next) // strings and booleans
	go k.socket.Write(append(line, '\n'))
}

// interrupt tells Node by a line, which a thread reads: a signal would wait for the loop that it is meant to end.
func (k *kernel) interrupt() {
	if k.language == "javascript" {
		k.send(order{Interrupt: true})
	} else {
		_ = syscall.Kill(-k.process.Info().Pid, syscall.SIGINT) // fails only if it has just ended
	}
}

func (k *kernel) kill() {
	k.process.Signal(syscall.SIGKILL, true)
	<-k.ended
}

// killSoon leaves one that is exiting the time to do so with its own status.
func (k *kernel) killSoon() {
	select {
	case <-k.ended:
	case <-time.After(interruptGrace):
		k.kill()
	}
}
