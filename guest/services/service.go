package services

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"catnap/guest/process"
)

const (
	firstPause = 100 * time.Millisecond
	lastPause  = 30 * time.Second
	// A run that lasted this long was no part of a crash loop.
	steadyAfter = 10 * time.Second
	stopGrace   = 5 * time.Second
)

// Status mirrors GuestService in hostd/channel/guest-replies.ts.
type Status struct {
	Name      string        `json:"name"`
	State     string        `json:"state"`
	Ready     bool          `json:"ready"`
	Port      int           `json:"port"`
	ProcessID string        `json:"processId"`
	Restarts  int           `json:"restarts"`
	LastExit  *process.Exit `json:"lastExit"`
	Error     string        `json:"error"`

	// IsOver is true once nothing of it runs, or will.
	IsOver bool `json:"-"`
}

func (s Status) explain() string {
	switch exit := s.LastExit; {
	case s.Error != "":
		return s.Error
	case exit == nil:
		return fmt.Sprintf("nothing listens on port %d yet; see the output of process %s", s.Port, s.ProcessID)
	default:
		return fmt.Sprintf("it last %s, and is %s; see the output of process %s", exit, s.State, s.ProcessID)
	}
}

// afterRun gives the state that follows a run, and the pause before the next if that is "restarting".
// exit is nil for a run that could not start.
func afterRun(policy string, exit *process.Exit, earlierPause time.Duration) (state string, pause time.Duration) {
	succeeded := exit != nil && exit.Succeeded()
	switch {
	case succeeded && policy != "always":
		return "exited", 0
	case policy == "never":
		return "failed", 0
	case exit != nil && exit.DurationMs >= steadyAfter.Milliseconds():
		return "restarting", firstPause
	}
	return "restarting", min(lastPause, max(firstPause, 2*earlierPause))
}

type service struct {
	spec          Spec
	launch        func(Spec) (*process.Process, error)
	stop, stopped chan struct{}

	mutex   sync.Mutex
	known   Status
	current *process.Process
}

// startService returns after the first try at a start.
func startService(spec Spec, launch func(Spec) (*process.Process, error)) *service {
	s := &service{spec: spec, launch: launch, stop: make(chan struct{}), stopped: make(chan struct{})}
	s.known = Status{Name: spec.Name, Port: spec.Port, Restarts: -1}
	s.start()
	go s.supervise()
	return s
}

func (s *service) start() {
	p, err := s.launch(s.spec)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.current = p
	s.known.Restarts++
	if err != nil {
		s.known.State, _ = afterRun(s.spec.Restart, nil, 0)
		s.known.Error = err.Error()
	} else {
		s.known.State, s.known.Error, s.known.ProcessID = "running", "", p.Info().ID
	}
}

func (s *service) supervise() {
	defer close(s.stopped)
	defer s.end()
	for pause := time.Duration(0); ; s.start() {
		var exit *process.Exit
		if s.current != nil {
			select {
			case <-s.current.Done:
				exit = s.current.Info().Exit
			case <-s.stop:
				return
			}
		}
		s.mutex.Lock()
		s.known.State, pause = afterRun(s.spec.Restart, exit, pause)
		s.known.LastExit = exit
		s.mutex.Unlock()
		// What a run that is not repeated has left behind stays: it may be a daemon.
		var again <-chan time.Time
		if pause > 0 {
			s.end()
			again = time.After(pause)
		}
		select {
		case <-again:
		case <-s.stop:
			return
		}
	}
}

// end leaves nothing of the last run, which could hold the port against the next.
func (s *service) end() {
	if s.current == nil {
		return
	}
	s.current.Signal(syscall.SIGTERM, true)
	for start := time.Now(); s.current.IsAlive() && time.Since(start) < stopGrace; {
		time.Sleep(20 * time.Millisecond)
	}
	s.current.Signal(syscall.SIGKILL, true)
}

func (s *service) status() Status {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	status := s.known
	isAlive := s.current != nil && status.State != "restarting" && s.current.IsAlive()
	status.Ready = isAlive && (status.Port == 0 || IsListening(status.Port))
	status.IsOver = !isAlive && (status.State == "exited" || status.State == "failed")
	return status
}
