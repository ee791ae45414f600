// Package services keeps a sandbox's named processes running.
package services

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"catnap/guest/fault"
	"catnap/guest/process"
)

const pollEvery = 100 * time.Millisecond

type Spec struct {
	Name    string          `json:"name"`
	Command process.Command `json:"command"`
	Port    int             `json:"port"`
	Restart string          `json:"restart"`
}

// Plan is all that should run. Every call about services brings it, and the highest Version wins.
type Plan struct {
	Version  int64             `json:"version"`
	Env      map[string]string `json:"env"`
	Sudo     bool              `json:"sudo"`
	Services []Spec            `json:"services"`
	// The names of services that a later plan will bring.
	Awaited []string `json:"-"`
}

type Supervisor struct {
	table *process.Table
	// Those of the template, which run unless a plan has one of the same name.
	standing []Spec
	plan     atomic.Pointer[Plan]
	// Held for the whole of a change, which waits for old processes to end and new ones to start.
	mutex    sync.Mutex
	services map[string]*service
}

func NewSupervisor(table *process.Table, standing []Spec) *Supervisor {
	return &Supervisor{table: table, standing: standing, services: map[string]*service{}}
}

// Apply leaves a service whose own settings are the same alone: new variables reach it at its next start.
func (s *Supervisor) Apply(plan Plan) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if current := s.plan.Load(); current != nil && current.Version >= plan.Version {
		return
	}
	for _, spec := range s.standing {
		if !slices.Contains(plan.Awaited, spec.Name) && !slices.ContainsFunc(plan.Services, func(own Spec) bool { return own.Name == spec.Name }) {
			plan.Services = append(plan.Services, spec)
		}
	}
	s.plan.Store(&plan)
	outdated := maps.Clone(s.services)
	for _, spec := range plan.Services {
		if old := outdated[spec.Name]; old != nil && reflect.DeepEqual(old.spec, spec) {
			delete(outdated, spec.Name)
		}
	}
	for _, old := range outdated {
		close(old.stop)
	}
	for name, old := range outdated {
		<-old.stopped
		delete(s.services, name)
	}
	for _, spec := range plan.Services {
		if s.services[spec.Name] == nil {
			s.services[spec.Name] = startService(spec, s.launch)
		}
	}
}

// ForgetVersion is for a clone, whose plans are numbered afresh.
func (s *Supervisor) ForgetVersion() {
	if current := s.plan.Load(); current != nil {
		inherited := *current
		inherited.Version = 0
		s.plan.Store(&inherited)
	}
}

func (s *Supervisor) launch(spec Spec) (*process.Process, error) {
	plan, command := s.plan.Load(), spec.Command
	command.ID, command.Service, command.Env, command.Sudo = process.NewID(), spec.Name, plan.Env, plan.Sudo
	return s.table.Start(command, nil)
}

func notFound(name string) error {
	return fault.New(fault.ServiceNotFound, "the sandbox has no service %q", name)
}

func (s *Supervisor) Restart(name string) (Status, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	old := s.services[name]
	if old == nil {
		return Status{}, notFound(name)
	}
	close(old.stop)
	<-old.stopped
	s.services[name] = startService(old.spec, s.launch)
	return s.services[name].status(), nil
}

func (s *Supervisor) List() (statuses []Status) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		statuses = append(statuses, s.services[name].status())
	}
	return statuses
}

func (s *Supervisor) Get(name string) (Status, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if found := s.services[name]; found != nil {
		return found.status(), nil
	}
	return Status{}, notFound(name)
}

// Await returns once the service is ready, and fails as soon as it never can be.
func (s *Supervisor) Await(name string, timeout time.Duration, cancelled <-chan struct{}) (Status, error) {
	for deadline := time.Now().Add(timeout); ; {
		status, err := s.Get(name)
		if err != nil || status.Ready {
			return status, err
		}
		if status.IsOver || time.Now().After(deadline) {
			return status, fault.New(fault.ServiceNotReady, "the service %q is not ready: %s", name, status.explain())
		}
		select {
		case <-time.After(pollEvery):
		case <-cancelled:
			deadline = time.Time{}
		}
	}
}
