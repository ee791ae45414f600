package watch

import (
	"slices"
	"sync"

	"catnap/guest/fault"
)

const maxPollers = 24

type poller struct {
	id    string
	watch *Watch
	path  string
	// The last poll's name, and the events that it began after and ended with.
	poll        string
	from, after int64
}

// Pollers keep a watch and a place in it for readers who come back when they like, and cannot keep a cursor.
type Pollers struct {
	Watches *Watches

	mutex sync.Mutex
	open  []*poller // the one that was used last is last
}

// Open makes room by closing the one that has gone unused for longest.
func (s *Pollers) Open(id string, settings Settings) error {
	w, err := s.Watches.Join(settings)
	if err != nil {
		return err
	}
	w.catchUp()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.indexOf(id) >= 0 {
		s.Watches.Leave(w)
		return nil
	}
	if len(s.open) == maxPollers {
		s.Watches.Leave(s.take(0).watch)
	}
	s.open = append(s.open, &poller{id: id, watch: w, path: settings.Target.Path, after: w.Now()})
	return nil
}

func (s *Pollers) indexOf(id string) int {
	return slices.IndexFunc(s.open, func(p *poller) bool { return p.id == id })
}

func (s *Pollers) take(index int) *poller {
	p := s.open[index]
	s.open = slices.Delete(s.open, index, index+1)
	return p
}

func noPoller() error {
	return fault.New(fault.FileNotFound, "there is no such watcher; a sandbox keeps the %d that were used last", maxPollers)
}

// catchUp holds up no other poller.
func (s *Pollers) catchUp(id string) {
	s.mutex.Lock()
	catchUp := func() {}
	if index := s.indexOf(id); index >= 0 {
		catchUp = s.open[index].watch.catchUp
	}
	s.mutex.Unlock()
	catchUp()
}

// Poll returns the watched path, and the events since the last poll. A repeat of that one gets its events again.
func (s *Pollers) Poll(id, poll string) (string, []Event, error) {
	s.catchUp(id)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	index := s.indexOf(id)
	if index < 0 {
		return "", nil, noPoller()
	}
	p := s.take(index)
	s.open = append(s.open, p)
	if poll != p.poll {
		p.poll, p.from = poll, p.after
	}
	events, _, failure := p.watch.After(p.from)
	if len(events) == 0 {
		return p.path, nil, failure
	}
	p.after = events[len(events)-1].Seq
	return p.path, events, nil
}

func (s *Pollers) Close(id string) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	index := s.indexOf(id)
	if index < 0 {
		return noPoller()
	}
	s.Watches.Leave(s.take(index).watch)
	return nil
}
