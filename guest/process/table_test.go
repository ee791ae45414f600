package process

import (
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"catnap/guest/fault"
	"catnap/guest/output"
)

// Above the kernel's highest, so that no signal could reach a real process.
const noPid = 1 << 30

// bench is a table whose processes are pretended. Each prints its stdin, and ends at once unless its
// script is "hold"; with "fail" it does not start.
type bench struct {
	*Table
	t       *testing.T
	folder  string
	release chan struct{}

	runsMutex sync.Mutex
	runs      map[string]int
}

func newBench(t *testing.T, maxEndedBytes int64) *bench {
	b := &bench{t: t, folder: t.TempDir(), release: make(chan struct{}), runs: map[string]int{}}
	b.Table = NewTable(b.pretend, maxEndedBytes)
	t.Cleanup(func() { close(b.release) })
	return b
}

func (b *bench) pretend(command Command, stdin []byte) (*Process, func(func(Heads)), error) {
	runtime.Gosched() // lets a repeat arrive during the launch
	if command.Script == "fail" {
		return nil, nil, fault.New(fault.Invalid, "cannot start")
	}
	b.runsMutex.Lock()
	defer b.runsMutex.Unlock()
	b.runs[command.ID]++
	log := output.NewLog(func() (*os.File, error) { return os.CreateTemp(b.folder, "") })
	p := &Process{Done: make(chan struct{}), Output: log, info: Info{ID: command.ID, Pid: noPid}}
	return p, func(ended func(Heads)) {
		if command.Script == "hold" {
			<-b.release
		}
		var heads Heads
		if command.IsExec {
			heads.Bytes = stdin
		} else {
			log.Append(output.Stdout, stdin)
		}
		p.mutex.Lock()
		p.info.Exit = &Exit{Reason: "exited"}
		p.mutex.Unlock()
		log.Close()
		ended(heads)
		close(p.Done)
	}, nil
}

func (b *bench) complete(command Command, stdin []byte) *Process {
	b.t.Helper()
	p, err := b.Start(command, stdin)
	if err != nil {
		b.t.Fatal(err)
	}
	<-p.Done
	return p
}

// settle waits for a bound, since the table trims itself behind each result. What was in use at one
// trim goes at the next, so it keeps ending empty execs.
func (b *bench) settle(bound string, holds func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		b.mutex.Lock()
		isSettled := holds()
		b.mutex.Unlock()
		if isSettled {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("the table never kept to its bound on %s", bound)
		}
		b.complete(Command{ID: NewID(), IsExec: true}, nil)
	}
}

func codeOf(err error) string {
	if err == nil {
		return ""
	}
	return fault.Of(err).Code
}

func hasOutput(p *Process) (found bool) {
	p.Output.Read(0, func(output.Kind, int64, []byte) { found = true })
	return found
}

func TestARepeatedIDNeverRunsTwice(t *testing.T) {
	const ids = 100
	b := newBench(t, 0)
	var callers sync.WaitGroup
	for caller := range uint64(8) {
		callers.Add(1)
		go func() {
			defer callers.Done()
			random := rand.New(rand.NewPCG(caller, 1))
			for step := range 3 * ids {
				id := strconv.Itoa(step / 3)
				_, heads, err := b.Exec(Command{ID: id}, []byte(id), nil)
				if codeOf(err) != fault.ResultExpired && string(heads.Bytes) != id {
					t.Errorf("exec %s gave %q, %v", id, heads.Bytes, err)
				}
				if random.IntN(20) == 0 {
					if err := b.Remove(id); err != nil && codeOf(err) != fault.ResultExpired {
						t.Errorf("remove %s: %v", id, err)
					}
				}
			}
		}()
	}
	callers.Wait()
	for id := range ids {
		if runs := b.runs[strconv.Itoa(id)]; runs != 1 {
			t.Fatalf("%d ran %d times", id, runs)
		}
	}
}

func TestAnExecWhoseCallerLeftIsJoinedByItsRepeat(t *testing.T) {
	b, left, command := newBench(t, 0), make(chan struct{}), Command{ID: "a", Script: "hold"}
	close(left)
	if _, _, err := b.Exec(command, []byte("first"), left); err != errCancelled {
		t.Fatalf("the first call ended with %v", err)
	}
	b.release <- struct{}{}
	if _, heads, err := b.Exec(command, []byte("second"), nil); err != nil || string(heads.Bytes) != "first" {
		t.Fatalf("the repeat gave %q, %v", heads.Bytes, err)
	}
}

func TestOnlyRunningProcessesCountTowardsTheLimit(t *testing.T) {
	b := newBench(t, 0)
	expect := func(id, script, code string) {
		t.Helper()
		if _, err := b.Start(Command{ID: id, Script: script}, nil); codeOf(err) != code {
			t.Fatalf("%s %s: %v, want %q", script, id, err, code)
		}
	}
	for id := range maxRunning {
		expect(strconv.Itoa(id), "fail", fault.Invalid)
		expect(strconv.Itoa(id), "hold", "")
	}
	expect("extra", "hold", fault.Busy)
	expect("0", "hold", "")
	for range maxRunning {
		b.release <- struct{}{}
	}
	for _, p := range b.List(true) {
		<-p.Done
	}
	expect("extra", "hold", "")
}

func TestOldExecsMakeWayButNeverRunAgainOrPushOtherProcessesOut(t *testing.T) {
	b := newBench(t, 0)
	b.complete(Command{ID: "started"}, nil)
	defer b.complete(Command{ID: "read", IsExec: true}, nil).Attach()()
	for id := range maxEnded + 50 {
		b.complete(Command{ID: strconv.Itoa(id), IsExec: true}, nil)
	}
	b.settle("ended processes", func() bool { return len(b.entries) <= maxEnded+1 })
	for id, code := range map[string]string{"started": "", "read": "", "0": fault.ResultExpired, "new": fault.ProcessNotFound} {
		if _, err := b.Find(id); codeOf(err) != code {
			t.Errorf("find %s: %v, want %q", id, err, code)
		}
	}
	if _, err := b.Start(Command{ID: "0"}, nil); codeOf(err) != fault.ResultExpired {
		t.Fatalf("a forgotten id gave %v", err)
	}
}

func TestRemovedProcessesTakeBoundedMemory(t *testing.T) {
	b := newBench(t, 0)
	for id := range maxForgottenIDs + 10 {
		if err := b.Remove(b.complete(Command{ID: strconv.Itoa(id), IsExec: true}, []byte("x")).Info().ID); err != nil {
			t.Fatal(err)
		}
	}
	if len(b.entries) != 0 || b.headBytes != 0 || len(b.forgotten) != maxForgottenIDs || b.forgotten["0"] {
		t.Fatalf("%d entries, %d bytes of results and %d ids are left", len(b.entries), b.headBytes, len(b.forgotten))
	}
}

func TestResultsAreBoundedAndCollectedOnesGoFirst(t *testing.T) {
	b, result := newBench(t, 0), make([]byte, maxHeadBytes)
	b.complete(Command{ID: "uncollected", IsExec: true}, result)
	for range maxKeptHeads / maxHeadBytes {
		if _, _, err := b.Exec(Command{ID: NewID()}, result, nil); err != nil {
			t.Fatal(err)
		}
		b.settle("collected results", func() bool { return b.headBytes <= maxKeptHeads/4 })
	}
	b.settle("collected results alone", func() bool { return b.entries["uncollected"].heads != nil })
	for range 2 * maxKeptHeads / maxHeadBytes {
		b.complete(Command{ID: NewID(), IsExec: true}, result)
	}
	b.settle("results", func() bool { return b.headBytes <= maxKeptHeads })
	if _, _, err := b.Exec(Command{ID: "uncollected"}, nil, nil); codeOf(err) != fault.ResultExpired {
		t.Fatalf("a result that made way gave %v", err)
	}
}

func TestTheOldestOutputThatNobodyReadsMakesWayOnTheDisk(t *testing.T) {
	const slotBytes, kept = 64 << 10, 3
	b, text := newBench(t, kept*slotBytes), make([]byte, slotBytes/2)
	var all []*Process
	for id := range 8 {
		p := b.complete(Command{ID: strconv.Itoa(id)}, text)
		if all = append(all, p); id == 0 {
			defer p.Attach()()
		}
		b.settle("output", func() bool { return b.entries[strconv.Itoa(id)].diskBytes > 0 && b.endedBytes <= kept*slotBytes })
	}
	for id, p := range all {
		if want := id == 0 || id > len(all)-kept; hasOutput(p) != want {
			t.Errorf("process %d has output: %t, want %t", id, !want, want)
		}
	}
}
