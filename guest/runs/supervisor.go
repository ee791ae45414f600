package runs

import (
	"encoding/binary"
	"syscall"
	"time"
	"unsafe"
)

// The kernel tells of a process's end just after it has let go of the filter.
const lastExitsWait = 500 * time.Millisecond

type pollEntry struct {
	descriptor     int32
	wanted, status int16
}

const pollIn, pollHangUp = 1, 16

// supervise answers the run's system calls until it has no process left, or isOver says so.
func supervise(listener, exits int, o *observer, isOver func() bool) {
	defer syscall.Close(listener)
	const receive, respond, setFlags = 0xc0502100, 0xc0182101, 0x40082104
	const wakeOnSameCPU, carryOn = 1, 1
	syscall.RawSyscall(syscall.SYS_IOCTL, uintptr(listener), setFlags, wakeOnSameCPU)

	entries := [2]pollEntry{{int32(exits), pollIn, 0}, {int32(listener), pollIn, 0}}
	poll := func(count uintptr, timeout time.Duration) {
		entries[0].status, entries[1].status = 0, 0
		syscall.Syscall(syscall.SYS_POLL, uintptr(unsafe.Pointer(&entries)), count, uintptr(timeout.Milliseconds()))
		if entries[0].status != 0 {
			readExits(exits, o.ended)
		}
	}
	for entries[1].status&pollHangUp == 0 && !isOver() {
		if poll(2, time.Second); entries[1].status&pollIn == 0 {
			continue
		}
		var c caller
		// Either fails only if the caller was killed or interrupted meanwhile.
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(listener), receive, uintptr(unsafe.Pointer(&c))); errno != 0 {
			continue
		}
		answer := struct {
			id, value   uint64
			errno, flag int32
		}{id: c.id, flag: carryOn}
		if !o.allows(&c) {
			answer.errno, answer.flag = -int32(syscall.EACCES), 0
		}
		syscall.RawSyscall(syscall.SYS_IOCTL, uintptr(listener), respond, uintptr(unsafe.Pointer(&answer)))
	}
	for began := time.Now(); len(o.running) > 0 && time.Since(began) < lastExitsWait; {
		poll(1, lastExitsWait/10)
	}
}

const exitEvent = 0x80000000

// listenForExits returns a socket on which the kernel tells of every process that ends.
func listenForExits() (int, error) {
	const connector, ofProcesses, listen = 11, 1, 1
	socket, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, connector)
	if err != nil {
		return 0, err
	}
	_ = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_RCVBUFFORCE, 1<<20) // a smaller one works too
	// Netlink's header, the connector's, and what to listen for.
	request, _ := binary.Append(nil, binary.LittleEndian, []uint32{
		44, syscall.NLMSG_DONE, 0, 0,
		ofProcesses, ofProcesses, 0, 0, 8,
		listen, exitEvent,
	})
	if err = syscall.Bind(socket, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK, Groups: ofProcesses}); err == nil {
		_, err = syscall.Write(socket, request)
	}
	if err != nil {
		syscall.Close(socket)
	}
	return socket, err
}

func readExits(socket int, ended func(pid int32, status syscall.WaitStatus)) {
	const kindAt, threadAt, processAt, statusAt = 36, 52, 56, 60
	var message [128]byte
	field := func(offset int) uint32 { return binary.LittleEndian.Uint32(message[offset:]) }
	for {
		count, err := syscall.Read(socket, message[:])
		if err != nil {
			return
		}
		if count >= statusAt+4 && field(kindAt) == exitEvent && field(threadAt) == field(processAt) {
			ended(int32(field(processAt)), syscall.WaitStatus(field(statusAt)))
		}
	}
}
