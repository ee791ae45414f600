package drive

import (
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"catnap/guest/files"
)

const (
	opLookup, opForget, opGetattr, opSetattr, opReadlink, opSymlink = 1, 2, 3, 4, 5, 6
	opMknod, opMkdir, opUnlink, opRmdir, opRename, opLink           = 8, 9, 10, 11, 12, 13
	opOpen, opRead, opWrite, opStatfs, opRelease, opFsync           = 14, 15, 16, 17, 18, 20
	opFlush, opInit, opOpendir, opReaddir, opReleasedir             = 25, 26, 27, 28, 29
	opAccess, opCreate, opInterrupt, opBatchForget, opRename2       = 34, 35, 36, 42, 45
)

// Where the names begin, in the requests that have some.
var namesAt = map[uint32]int{opLookup: 0, opSymlink: 0, opUnlink: 0, opRmdir: 0, opMkdir: 8, opRename: 8, opMknod: 16, opCreate: 16, opRename2: 16}

func (r request) names() ([]string, error) {
	text := string(r.body[namesAt[r.op]:])
	names := strings.Split(text, "\x00")
	switch {
	case len(names[0]) > maxNameBytes || (r.op == opRename || r.op == opRename2) && len(names[1]) > maxNameBytes:
		return nil, syscall.ENAMETOOLONG
	case !utf8.ValidString(text):
		return nil, syscall.EILSEQ
	}
	return names, nil
}

func (s *server) perform(r request) ([]byte, error) {
	if r.node == probeNode {
		return s.onProbe(r)
	}
	if _, hasNames := namesAt[r.op]; hasNames {
		names, err := r.names()
		if err != nil {
			return nil, err
		}
		return s.onNames(r, names)
	}
	switch r.op {
	case opInit:
		const asyncRead, atomicTruncate, bigWrites, parallelFolders = 1 << 0, 1 << 3, 1 << 5, 1 << 18
		const background, congestion, millisecond = 12, 9, 1e6
		return pack([]uint32{7, 31, maxWriteBytes, asyncRead | atomicTruncate | bigWrites | parallelFolders},
			[]uint16{background, congestion}, []uint32{maxWriteBytes, millisecond}, [9]uint32{}), nil
	case opGetattr:
		return s.status(s.stat(r.node))
	case opSetattr:
		if err := s.setAttributes(r); err != nil {
			return nil, err
		}
		return s.status(s.stat(r.node))
	case opReadlink:
		n, err := s.stat(r.node)
		return []byte(n.Target), err
	case opStatfs:
		const blocks, nodes, blockBytes = 1 << 30, 1e6, 4096
		return pack([]uint64{blocks, blocks, blocks, nodes, nodes}, [10]uint32{blockBytes, maxNameBytes, blockBytes}), nil
	case opLink:
		return nil, syscall.EPERM
	case opOpen:
		handle, err := s.open(r.node, nil, r.u32(0)&syscall.O_TRUNC != 0)
		return opened(handle, r.u32(0)&(syscall.O_ACCMODE|syscall.O_TRUNC) != syscall.O_RDONLY), err
	case opAccess:
		return nil, s.checkAccess(r)
	case opOpendir:
		return opened(s.openFolder(), false), nil
	case opReaddir:
		return s.readFolder(r)
	case opReleasedir:
		s.closeFolder(r.u64(0))
		return nil, nil
	case opRelease:
		return nil, s.release(r.u64(0))
	case opRead, opWrite, opFlush, opFsync:
		return s.onHandle(r)
	}
	return nil, syscall.ENOSYS
}

func (s *server) onProbe(r request) ([]byte, error) {
	switch r.op {
	case opOpen:
		return opened(0, true), nil
	case opFlush, opRelease:
		return nil, nil
	}
	return nil, syscall.ENOSYS
}

func (s *server) onHandle(r request) (reply []byte, err error) {
	const flagsAt, dataAt = 32, 40
	err = s.withFile(r.u64(0), func(f *file) (err error) {
		switch r.op {
		case opRead:
			reply, err = f.read(int64(r.u64(8)), int(r.u32(16)))
			return err
		case opWrite:
			reply = pack([]uint32{r.u32(16), 0})
			offset := int64(r.u64(8))
			if r.u32(flagsAt)&syscall.O_APPEND != 0 {
				offset = f.node.Size // the kernel's may be of another version
			}
			return f.write(offset, r.body[dataAt:])
		}
		return f.save()
	})
	return reply, err
}

func (s *server) onNames(r request, names []string) ([]byte, error) {
	place := fields{"parent": r.node, "name": names[0]}
	create := func(kind string, mode uint32) (node, error) {
		place["type"], place["mode"] = kind, mode&0o7777
		a, err := s.change("create", place)
		return a.Node, err
	}
	switch r.op {
	case opLookup:
		if names[0] == probeName && s.isProbing.Load() {
			return s.entry(node{ID: probeNode, Type: "file", Mode: 0o444}, nil)
		}
		return s.entry(s.lookup(r.node, names[0]))
	case opSymlink:
		place["target"] = names[1]
		return s.entry(create("symlink", 0o777))
	case opMkdir:
		return s.entry(create("directory", r.u32(0)))
	case opMknod:
		if r.u32(0)&syscall.S_IFMT != syscall.S_IFREG {
			return nil, syscall.EPERM
		}
		return s.entry(create("file", r.u32(0)))
	case opCreate:
		n, err := create("file", r.u32(4))
		return s.openCreated(r, names[0], n, err)
	case opUnlink:
		return nil, s.noteRemoved(s.change("unlink", place))
	case opRmdir:
		return nil, s.noteRemoved(s.change("rmdir", place))
	}
	const noReplace = 1
	if r.op == opRename2 && r.u32(8)&^noReplace != 0 {
		return nil, syscall.EINVAL
	}
	place["toParent"], place["toName"], place["replace"] = r.u64(0), names[1], r.op == opRename || r.u32(8) == 0
	return nil, s.noteRemoved(s.change("rename", place))
}

// openCreated opens the file of another sandbox, if that made it first.
func (s *server) openCreated(r request, name string, n node, err error) ([]byte, error) {
	created := &n
	if err == syscall.EEXIST && r.u32(0)&syscall.O_EXCL == 0 {
		if n, err = s.lookup(r.node, name); err == nil && n.Type != "file" {
			err = syscall.ESTALE
		}
		created = nil
	}
	if err != nil {
		return nil, err
	}
	entry, _ := s.entry(n, nil)
	handle, err := s.open(n.ID, created, r.u32(0)&syscall.O_TRUNC != 0)
	return append(entry, opened(handle, !strings.HasPrefix(name, files.DraftPrefix))...), err
}

// checkAccess refuses only to run a file that nobody may run.
func (s *server) checkAccess(r request) error {
	const mayExecute = 1
	if r.u32(0)&mayExecute == 0 {
		return nil
	}
	n, err := s.stat(r.node)
	if err == nil && n.Type == "file" && n.Mode&0o111 == 0 {
		return syscall.EACCES
	}
	return err
}

// setAttributes passes over owners and times of access, which a drive does not keep.
func (s *server) setAttributes(r request) (err error) {
	const setsMode, setsSize, setsTime, hasHandle, timeIsNow = 1 << 0, 1 << 3, 1 << 5, 1 << 6, 1 << 8
	const handleAt, sizeAt, secondsAt, nanosAt, modeAt = 8, 16, 40, 60, 68
	const lastSecond = 253402300799 // of the year 9999
	given, size := r.u32(0), int64(r.u64(sizeAt))
	if given&setsSize != 0 && given&hasHandle != 0 {
		err = s.withFile(r.u64(handleAt), func(f *file) error { return f.resize(size) })
	} else if given&setsSize != 0 {
		err = s.truncate(r.node, size)
	}
	if err != nil {
		return err
	}
	var mode *uint32
	var modifiedAtMs *int64
	if permissions := r.u32(modeAt) & 0o7777; given&setsMode != 0 {
		mode = &permissions
	}
	if given&setsTime != 0 && given&setsSize == 0 {
		ms := min(max(0, int64(r.u64(secondsAt))), lastSecond-1)*1000 + int64(r.u32(nanosAt)/1e6)
		if given&timeIsNow != 0 {
			ms = time.Now().UnixMilli()
		}
		modifiedAtMs = &ms
	}
	return s.touch(r.node, mode, modifiedAtMs)
}

func (s *server) readFolder(r request) (reply []byte, err error) {
	position, room := r.u64(8), int(r.u32(16))
	entries, err := s.list(r.node, r.u64(0), int(position))
	for _, n := range entries {
		position++
		record := append(pack([]uint64{n.ID, position}, []uint32{uint32(len(n.Name)), kindOfType[n.Type] >> 12}), n.Name...)
		record = append(record, make([]byte, -len(record)&7)...)
		if len(reply)+len(record) > room {
			break
		}
		reply = append(reply, record...)
	}
	return reply, err
}
