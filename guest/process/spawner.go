package process

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
)

// spawner starts children and, the agent being process 1, reaps every orphan as well.
type spawner struct {
	// Held across a fork, so that the child cannot be reaped before it is listed.
	mutex      sync.Mutex
	exits      map[int]chan syscall.WaitStatus
	restricted chan func()
}

func newSpawner() (*spawner, error) {
	s := &spawner{exits: map[int]chan syscall.WaitStatus{}, restricted: make(chan func())}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	go func() {
		for range children {
			s.reap()
		}
	}()
	ready := make(chan error)
	go s.serveRestricted(ready)
	return s, <-ready
}

// serveRestricted owns a thread whose children can never gain privileges, by sudo or any setuid file.
func (s *spawner) serveRestricted(ready chan<- error) {
	const setNoNewPrivileges = 38
	runtime.LockOSThread()
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, setNoNewPrivileges, 1, 0, 0, 0, 0); errno != 0 {
		ready <- errno
		return
	}
	ready <- nil
	for fork := range s.restricted {
		fork()
	}
}

func (s *spawner) reap() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err == syscall.EINTR {
			continue
		}
		if pid <= 0 {
			return
		}
		if exit, ok := s.exits[pid]; ok {
			delete(s.exits, pid)
			exit <- status
		}
	}
}

func (s *spawner) spawn(path string, argv []string, attributes *syscall.ProcAttr, sudo bool) (int, <-chan syscall.WaitStatus, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var pid int
	forked := make(chan error, 1)
	fork := func() {
		var err error
		pid, err = syscall.ForkExec(path, argv, attributes)
		forked <- err
	}
	if sudo {
		fork()
	} else {
		s.restricted <- fork
	}
	if err := <-forked; err != nil {
		return 0, nil, err
	}
	exit := make(chan syscall.WaitStatus, 1)
	s.exits[pid] = exit
	return pid, exit, nil
}
