package drive

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"catnap/guest/account"
)

// The layouts here and in operations.go are those of version 7.31 of the kernel's FUSE protocol.
const (
	inHeaderBytes  = 40
	outHeaderBytes = 16
	maxWriteBytes  = 128 << 10
	probeName      = ".catnap-probe"
	probeNode      = 1 << 62
)

var order = binary.LittleEndian

type request struct {
	op   uint32
	node uint64
	body []byte
}

func (r request) u32(offset int) uint32 { return order.Uint32(r.body[offset:]) }
func (r request) u64(offset int) uint64 { return order.Uint64(r.body[offset:]) }

type server struct {
	*tree
	device    int
	owner     account.Account
	isProbing atomic.Bool
}

// Mount serves a drive at a folder, until that is unmounted. Every user may read and write all of it.
func Mount(client *Client, id, folder string, flags uintptr, owner account.Account, newFile func() (*os.File, error)) error {
	device, err := syscall.Open("/dev/fuse", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device)
	if err := syscall.Mount(id, folder, "fuse.catnap", flags|syscall.MS_NOSUID|syscall.MS_NODEV, options); err != nil {
		syscall.Close(device)
		return err
	}
	s := &server{tree: newTree(remote{client, id}, newFile), device: device, owner: owner}
	go s.serve()
	return s.refusePolling(folder)
}

// refusePolling teaches the kernel that this filesystem cannot be polled. Go registers each file that it opens with
// its poller, in a way that keeps the agent from answering the kernel's question meanwhile.
func (s *server) refusePolling(folder string) error {
	s.isProbing.Store(true)
	defer s.isProbing.Store(false)
	descriptor, err := syscall.Open(folder+"/"+probeName, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	const readable = 1
	poll := struct {
		descriptor      int32
		events, results int16
	}{descriptor: int32(descriptor), events: readable}
	syscall.Syscall(syscall.SYS_POLL, uintptr(unsafe.Pointer(&poll)), 1, 0)
	return syscall.Close(descriptor)
}

// serve leaves the device open, since answers may still be under way and its number must not be given to another file.
func (s *server) serve() {
	buffer := make([]byte, maxWriteBytes+4096)
	for {
		count, err := syscall.Read(s.device, buffer)
		switch {
		case err == syscall.EINTR || err == syscall.ENOENT:
		case err != nil || count < inHeaderBytes:
			return // unmounted
		default:
			go s.answer(slices.Clone(buffer[:count]))
		}
	}
}

func errnoOf(err error) (errno syscall.Errno) {
	switch {
	case err == nil || errors.As(err, &errno):
		return errno
	case err == errOtherLife:
		return syscall.ESTALE
	}
	return syscall.EIO
}

func (s *server) answer(message []byte) {
	r := request{order.Uint32(message[4:]), order.Uint64(message[16:]), message[inHeaderBytes:]}
	if r.op == opForget || r.op == opBatchForget || r.op == opInterrupt {
		return
	}
	body, err := s.perform(r)
	if err != nil {
		body = nil
	}
	reply := order.AppendUint32(make([]byte, 0, outHeaderBytes+len(body)), uint32(outHeaderBytes+len(body)))
	reply = append(order.AppendUint32(reply, uint32(-int32(errnoOf(err)))), message[8:16]...)
	// ENOENT means that the caller was killed meanwhile.
	if _, err := syscall.Write(s.device, append(reply, body...)); err != nil && err != syscall.ENOENT {
		log.Printf("answer a drive's operation %d: %v", r.op, err)
	}
}

func pack(values ...any) (out []byte) {
	for _, value := range values {
		out, _ = binary.Append(out, order, value) // numbers and arrays of them
	}
	return out
}

var kindOfType = map[string]uint32{"file": syscall.S_IFREG, "directory": syscall.S_IFDIR, "symlink": syscall.S_IFLNK}

func (s *server) attributes(n node) []byte {
	seconds, nanos := uint64(n.ModifiedAtMs/1000), uint32(n.ModifiedAtMs%1000*1e6)
	const links, device, blockBytes, flags = 1, 0, maxWriteBytes, 0
	return pack([]uint64{n.ID, uint64(n.Size), uint64(n.Size+511) / 512, seconds, seconds, seconds},
		[]uint32{nanos, nanos, nanos, kindOfType[n.Type] | n.Mode, links, s.owner.UID, s.owner.GID, device, blockBytes, flags})
}

// status and entry let the kernel remember nothing but a folder's name, and that for a second.
func (s *server) status(n node, err error) ([]byte, error) {
	return append(make([]byte, 16), s.attributes(n)...), err
}

func (s *server) entry(n node, err error) ([]byte, error) {
	var nameSeconds uint64
	if n.Type == "directory" {
		nameSeconds = 1
	}
	return append(pack([]uint64{n.ID, 0, nameSeconds, 0, 0}), s.attributes(n)...), err
}

// opened must not have the agent's own files saved at each close: a command that is being started closes its copies,
// and the agent waits for that command.
func opened(handle uint64, savesAtClose bool) []byte {
	const noFlush = 1 << 5
	if savesAtClose {
		return pack([]uint64{handle, 0})
	}
	return pack([]uint64{handle, noFlush})
}
