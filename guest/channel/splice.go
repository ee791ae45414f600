package channel

import (
	"io"
	"net"
	"sync"
	"time"
)

// How long a program has to notice that its peer has gone, before it gets a reset.
const lingerTime = 5 * time.Second

var copyBuffers = sync.Pool{New: func() any { return new([MaxPayloadBytes]byte) }}

// Splice carries a TCP connection both ways until it is over, and closes it. Each direction ends by itself.
func (s *Stream) Splice(connection *net.TCPConn) {
	defer connection.Close()
	s.link.mutex.Lock()
	s.lingers = true
	s.link.mutex.Unlock()

	delivered := make(chan struct{})
	go func() {
		defer close(delivered)
		s.deliverTo(connection)
	}()
	go s.limitLingering(connection, delivered)
	s.sendFrom(connection)
	<-delivered
	_ = s.Finish(nil) // fails only after a reset, which has closed the stream too
}

// The errors that are dropped here and below say that the program has closed its end, which sendFrom reads too.
func (s *Stream) deliverTo(connection *net.TCPConn) {
	if _, err := s.WriteTo(connection); err == nil {
		_ = connection.CloseWrite()
	} else if !s.endedWell() {
		_ = connection.SetLinger(0)
		_ = connection.SetReadDeadline(time.Now())
	}
}

// endedWell is false once the stream has been reset before hostd had sent all of its bytes.
func (s *Stream) endedWell() bool {
	s.link.mutex.Lock()
	defer s.link.mutex.Unlock()
	return s.isOpen() || s.inputEnded
}

func (s *Stream) limitLingering(connection *net.TCPConn, delivered <-chan struct{}) {
	<-s.closed
	if !s.endedWell() {
		_ = connection.SetWriteDeadline(time.Now().Add(lingerTime))
		return
	}
	<-delivered
	_ = connection.SetReadDeadline(time.Now().Add(lingerTime))
}

// sendFrom reads on after a reset: closing a socket with unread bytes would drop the end of the reply.
func (s *Stream) sendFrom(connection *net.TCPConn) {
	buffer := copyBuffers.Get().(*[MaxPayloadBytes]byte)
	defer copyBuffers.Put(buffer)
	for {
		count, err := connection.Read(buffer[:])
		_, _ = s.Write(buffer[:count])
		if err == io.EOF {
			s.shut()
			return
		} else if err != nil {
			s.Reset()
			return
		}
	}
}

// shut tells hostd that no more bytes will come. Unlike after Finish, the stream can still be read.
func (s *Stream) shut() {
	s.link.mutex.Lock()
	defer s.link.mutex.Unlock()
	if s.isOpen() {
		s.link.send(frame{kind: kindShut, stream: s.id})
	}
}
