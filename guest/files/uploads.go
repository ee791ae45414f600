package files

import (
	"io"
	"sync"
	"time"

	"catnap/guest/account"
	"catnap/guest/fault"
)

const (
	maxUploads = 64
	// On the guest's monotonic clock, so standby does not count.
	uploadPatience = 15 * time.Minute
)

type Progress struct {
	ID            string `json:"id"`
	ReceivedBytes int64  `json:"receivedBytes"`
}

type upload struct {
	// Held for a whole part.
	mutex    sync.Mutex
	target   Target
	mode     *uint32
	isTar    bool
	draft    *draft
	received int64
	expiry   *time.Timer
}

// Uploads are files that arrive in parts. None shows in its folder until it is complete.
type Uploads struct {
	mutex sync.Mutex
	open  map[string]*upload
}

func NewUploads() *Uploads { return &Uploads{open: map[string]*upload{}} }

// Begin starts an upload of a file, or of a tar archive that is to be unpacked in the target.
func (s *Uploads) Begin(id string, target Target, mode *uint32, isTar bool) (Progress, error) {
	if err := s.add(id, target, mode, isTar); err != nil {
		return Progress{}, err
	}
	return s.Get(id)
}

// add leaves an open upload of this id as it is, since a repeat may outlive the memory of its first call.
func (s *Uploads) add(id string, target Target, mode *uint32, isTar bool) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.open[id] != nil {
		return nil
	}
	if len(s.open) >= maxUploads {
		return fault.New(fault.Busy, "the sandbox has %d unfinished uploads, which is its limit", maxUploads)
	}
	u := &upload{target: target, mode: mode, isTar: isTar}
	err := target.With(func(path string, _ account.Account) (err error) {
		if isTar {
			u.draft, err = draftNear(path + "/archive")
		} else {
			u.draft, err = newDraft(path)
		}
		return err
	})
	if err != nil {
		return err
	}
	u.expiry = time.AfterFunc(uploadPatience, func() { _ = s.Abort(id) }) // fails only if it has just ended
	s.open[id] = u
	return nil
}

// with closes the upload if work says that it is over.
func (s *Uploads) with(id string, work func(*upload) (isOver bool, err error)) (Progress, error) {
	s.mutex.Lock()
	u := s.open[id]
	s.mutex.Unlock()
	if u != nil {
		u.mutex.Lock()
		defer u.mutex.Unlock()
	}
	if u == nil || u.draft == nil {
		return Progress{}, fault.New(fault.UploadNotFound, "there is no upload %q: it was completed or aborted, had no part for %v, or the sandbox restarted", id, uploadPatience)
	}
	u.expiry.Stop()
	isOver, err := work(u)
	if isOver {
		u.draft.discard()
		u.draft = nil
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(s.open, id)
	} else {
		u.expiry.Reset(uploadPatience)
	}
	return Progress{id, u.received}, err
}

func (s *Uploads) Get(id string) (Progress, error) {
	return s.with(id, func(*upload) (bool, error) { return false, nil })
}

func (s *Uploads) Abort(id string) error {
	_, err := s.with(id, func(*upload) (bool, error) { return true, nil })
	return err
}

// Put takes a part, which may repeat earlier bytes but must leave no hole.
func (s *Uploads) Put(id string, offset int64, content io.Reader) (Progress, error) {
	return s.with(id, func(u *upload) (bool, error) {
		if offset > u.received {
			return false, fault.New(fault.Invalid, "the part starts at %d, and the upload has only %d bytes; send the parts in order", offset, u.received)
		}
		return false, u.target.With(func(path string, _ account.Account) error {
			count, err := io.Copy(io.NewOffsetWriter(u.draft.file, offset), content)
			u.received = max(u.received, offset+count)
			return describe(err, path)
		})
	})
}

// Complete leaves the upload open if its size is not the expected one.
func (s *Uploads) Complete(id string, size int64) (Progress, error) {
	return s.with(id, func(u *upload) (bool, error) {
		if size != u.received {
			return false, fault.New(fault.Invalid, "the upload has %d bytes, not %d", u.received, size)
		}
		return true, u.target.With(func(path string, owner account.Account) error {
			if u.isTar {
				return unpack(path, owner, io.NewSectionReader(u.draft.file, 0, size))
			}
			return u.draft.publish(path, owner, u.mode)
		})
	})
}
