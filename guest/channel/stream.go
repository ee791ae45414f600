package channel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

const windowBytes = 256 << 10

var ErrReset = errors.New("the stream was reset")

// Stream is one call from hostd, or one connection either way. All its fields are guarded by the link's mutex.
type Stream struct {
	link    *Link
	id      uint32
	changed *sync.Cond

	input      bytes.Buffer
	inputEnded bool
	consumed   int // bytes read and not yet given back as credit
	credit     int
	lingers    bool // what arrived before a reset can still be read
	closed     chan struct{}
}

func newStream(link *Link, id uint32) *Stream {
	return &Stream{link: link, id: id, changed: sync.NewCond(&link.mutex), credit: windowBytes, closed: make(chan struct{})}
}

// Closed is closed once either side has given the stream up.
func (s *Stream) Closed() <-chan struct{} { return s.closed }

func (s *Stream) isOpen() bool { return s.link.streams[s.id] == s }

func (s *Stream) fail() {
	delete(s.link.streams, s.id)
	close(s.closed)
	s.changed.Broadcast()
}

// consume waits for input, and lets take remove some of it.
func (s *Stream) consume(take func() (count int)) error {
	s.link.mutex.Lock()
	defer s.link.mutex.Unlock()
	for s.isOpen() && s.input.Len() == 0 && !s.inputEnded {
		s.changed.Wait()
	}
	if !s.isOpen() && !(s.lingers && (s.input.Len() > 0 || s.inputEnded)) {
		return ErrReset
	}
	if s.input.Len() == 0 {
		return io.EOF
	}
	if s.consumed += take(); s.consumed >= windowBytes/2 && !s.inputEnded && s.isOpen() {
		s.link.send(frame{kind: kindCredit, stream: s.id, payload: binary.LittleEndian.AppendUint32(nil, uint32(s.consumed))})
		s.consumed = 0
	}
	return nil
}

func (s *Stream) Read(buffer []byte) (count int, err error) {
	err = s.consume(func() int {
		count, _ = s.input.Read(buffer) // a buffer that has bytes cannot fail
		return count
	})
	return count, err
}

// WriteTo takes all that has arrived by swapping buffers, which saves io.Copy a copy and many small writes.
func (s *Stream) WriteTo(out io.Writer) (total int64, err error) {
	var taken bytes.Buffer
	swap := func() int {
		taken, s.input = s.input, taken
		return taken.Len()
	}
	for {
		if err := s.consume(swap); err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
		count, err := taken.WriteTo(out)
		if total += count; err != nil {
			return total, err
		}
	}
}

func (s *Stream) Write(data []byte) (int, error) {
	if err := s.write(data, false); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Finish sends the last bytes and closes the stream in both directions.
func (s *Stream) Finish(data []byte) error { return s.write(data, true) }

func (s *Stream) write(data []byte, last bool) error {
	for len(data) > 0 || last {
		count, err := s.writeFrame(data, last)
		if data = data[count:]; err != nil || len(data) == 0 {
			return err
		}
	}
	return nil
}

// writeFrame takes the mutex for one frame, so that other streams get their turn.
func (s *Stream) writeFrame(data []byte, last bool) (int, error) {
	s.link.mutex.Lock()
	defer s.link.mutex.Unlock()
	for s.isOpen() && s.credit == 0 && len(data) > 0 {
		s.changed.Wait()
	}
	if !s.isOpen() {
		return 0, ErrReset
	}
	count := min(len(data), s.credit, MaxPayloadBytes)
	s.credit -= count
	next := frame{kind: kindData, stream: s.id, payload: data[:count]}
	if last && count == len(data) {
		next.flags = flagEnd
		s.fail()
	}
	s.link.send(next)
	return count, nil
}

// Reset tells hostd that the stream is incomplete. It does nothing after Finish.
func (s *Stream) Reset() {
	s.link.mutex.Lock()
	defer s.link.mutex.Unlock()
	if s.isOpen() {
		s.fail()
		s.link.send(frame{kind: kindReset, stream: s.id})
	}
}
