package code

import (
	"fmt"
	"sync"
	"time"

	"catnap/guest/account"
)

// A cell that has run out of time and is still running after this long costs its context its life.
const interruptGrace = 15 * time.Second

// A kernel that has not taken up a cell after this long is held by what an earlier one left running.
const stuckAfter = 2 * time.Second

// Settings are what a context is started with.
type Settings struct {
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
	User     string `json:"user"`
}

// context runs its cells one after another. Its fields belong to the Interpreter's mutex.
type context struct {
	Settings
	name   string
	kernel *kernel
	sudo   bool
	// The first is running.
	queue []*Execution
	cells int
	// Whether its kernel has run a user's code, whose loss must be told.
	hasState bool
	isGone   bool
	// What its kernel was last told of.
	clones int64
	env    map[string]string
}

// Status mirrors GuestContext in hostd/channel/guest-replies.ts.
type Status struct {
	Name      string `json:"name"`
	Language  string `json:"language"`
	Cwd       string `json:"cwd"`
	State     string `json:"state"`
	ProcessID string `json:"processId"`
}

func (c *context) isAlive() bool { return c.kernel != nil && c.kernel.process.Info().Exit == nil }

func (c *context) status() Status {
	owner, _ := account.Lookup(c.User) // a user that has been removed has no home
	status := Status{Name: c.name, Language: c.Language, Cwd: owner.Resolve(c.Cwd), State: "idle"}
	if c.isAlive() {
		status.ProcessID = c.kernel.process.Info().ID
	}
	if len(c.queue) > 0 {
		status.State = "running"
	} else if c.hasState && !c.isAlive() {
		status.State = "dead"
	}
	return status
}

func died(name, cause, outcome string) *Failure {
	message := fmt.Sprintf("The context %q has died: %s. Its variables are lost, %s The next call starts it afresh.", name, cause, outcome)
	return &Failure{Name: "ContextDied", Message: message}
}

func notRun() *Failure {
	return &Failure{Name: "Interrupted", Message: "The code was interrupted before it ran."}
}

// lossBetweenCells returns the failure that tells of it, once.
func (c *context) lossBetweenCells() *Failure {
	if !c.hasState || c.isAlive() {
		return nil
	}
	cause := "the sandbox was booted"
	if c.kernel != nil {
		cause = fmt.Sprint("its process ", c.kernel.process.Info().Exit)
	}
	return died(c.name, cause, "and this code was not run.")
}

// orderFor passes on only the variables that have changed, so that what the code itself has set lasts.
func (c *context) orderFor(cell Cell, env map[string]string, clones int64) order {
	next := order{Code: cell.Code, Env: map[string]*string{}, Reseed: clones != c.clones}
	for name := range c.env {
		if _, stays := env[name]; !stays {
			next.Env[name] = nil
		}
	}
	for name, value := range env {
		if old, isKnown := c.env[name]; !isKnown || old != value {
			next.Env[name] = &value
		}
	}
	if owner, err := account.Lookup(c.User); err == nil && !c.hasState {
		next.Cwd = owner.Resolve(c.Cwd)
	}
	c.clones, c.env = clones, env
	return next
}

// run counts a cell's time from when it begins, which for the first is after the kernel has started.
func (k *kernel) run(execution *Execution, next order) *Failure {
	k.current.Store(execution)
	defer k.current.Store(nil)
	k.send(next)
	timeout := time.Duration(execution.cell.TimeoutMs) * time.Millisecond
	var interrupted <-chan struct{}
	var stuck, expired, overdue <-chan time.Time
	var hasBegun, wasInterrupted bool
	arm := sync.OnceFunc(func() {
		if interrupted = execution.interrupted; timeout > 0 {
			expired = time.After(timeout)
		}
	})
	if k.isUp {
		stuck = time.After(stuckAfter)
	}
	for {
		select {
		case <-stuck:
			arm()
		case said := <-k.notices:
			switch {
			case said.Type == "began":
				arm()
				// Python ignores a signal that comes between cells.
				if k.isUp, hasBegun = true, true; wasInterrupted && k.language == "python" {
					k.interrupt()
				}
			case hasBegun && overdue != nil:
				return timedOut(timeout, said.Error)
			case hasBegun:
				return said.Error
			}
		case <-interrupted:
			k.interrupt()
			wasInterrupted = true
		case <-expired:
			k.interrupt()
			wasInterrupted, overdue = true, time.After(interruptGrace)
		case <-overdue:
			k.kill()
			return died(execution.Context, fmt.Sprintf("the code ran for longer than %v, ignored an interrupt and was killed", timeout), "and the code did not finish.")
		case <-k.ended:
			return died(execution.Context, fmt.Sprint("its process ", k.process.Info().Exit), "and the code did not finish.")
		}
	}
}

func timedOut(timeout time.Duration, interruption *Failure) *Failure {
	failure := Failure{Name: "Timeout", Message: fmt.Sprintf("The code ran for longer than %v and was interrupted. The context lives on.", timeout)}
	if interruption != nil {
		failure.Traceback = interruption.Traceback
	}
	return &failure
}
