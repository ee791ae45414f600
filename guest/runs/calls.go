package runs

import (
	"maps"
	"slices"
	"syscall"
)

type action int

const (
	opens action = iota
	// Of a name that must not exist yet.
	makes
	alters
	// Of a link, and not of what it leads to.
	altersName
	removes
	// From its first path to its second.
	renames
	executes
)

// place says which arguments of a system call name a file.
type place struct{ folder, path int }

// For a call that has no such argument.
const none = -1

type systemCall struct {
	action action
	places []place
	// The argument with its flags, or with the arguments of an exec.
	extra int
}

const (
	sysOpenat2   = 437
	sysRenameat2 = 316
	sysExecveat  = 322
	sysFchmodat2 = 452
	sysSeccomp   = 317
	sysUringOpen = 425
	openPath     = 0x200000 // O_PATH
	noFollow     = 0x100    // AT_SYMLINK_NOFOLLOW
)

var first, firstAt, opened = []place{{none, 0}}, []place{{0, 1}}, []place{{0, none}}

var watchedCalls = map[uint32]systemCall{
	syscall.SYS_OPEN:         {opens, first, 1},
	syscall.SYS_OPENAT:       {opens, firstAt, 2},
	sysOpenat2:               {opens, firstAt, 2},
	syscall.SYS_CREAT:        {opens, first, none},
	syscall.SYS_MKDIR:        {makes, first, none},
	syscall.SYS_MKDIRAT:      {makes, firstAt, none},
	syscall.SYS_MKNOD:        {makes, first, none},
	syscall.SYS_MKNODAT:      {makes, firstAt, none},
	syscall.SYS_LINK:         {makes, []place{{none, 1}}, none},
	syscall.SYS_LINKAT:       {makes, []place{{2, 3}}, none},
	syscall.SYS_SYMLINK:      {makes, []place{{none, 1}}, none},
	syscall.SYS_SYMLINKAT:    {makes, []place{{1, 2}}, none},
	syscall.SYS_TRUNCATE:     {alters, first, none},
	syscall.SYS_CHMOD:        {alters, first, none},
	syscall.SYS_FCHMODAT:     {alters, firstAt, none},
	sysFchmodat2:             {alters, firstAt, 3},
	syscall.SYS_FCHMOD:       {alters, opened, none},
	syscall.SYS_CHOWN:        {alters, first, none},
	syscall.SYS_LCHOWN:       {altersName, first, none},
	syscall.SYS_FCHOWN:       {alters, opened, none},
	syscall.SYS_FCHOWNAT:     {alters, firstAt, 4},
	syscall.SYS_UTIMENSAT:    {alters, firstAt, 3},
	syscall.SYS_SETXATTR:     {alters, first, none},
	syscall.SYS_LSETXATTR:    {altersName, first, none},
	syscall.SYS_FSETXATTR:    {alters, opened, none},
	syscall.SYS_REMOVEXATTR:  {alters, first, none},
	syscall.SYS_LREMOVEXATTR: {altersName, first, none},
	syscall.SYS_FREMOVEXATTR: {alters, opened, none},
	syscall.SYS_RMDIR:        {removes, first, none},
	syscall.SYS_UNLINK:       {removes, first, none},
	syscall.SYS_UNLINKAT:     {removes, firstAt, none},
	syscall.SYS_RENAME:       {renames, []place{{none, 0}, {none, 1}}, none},
	syscall.SYS_RENAMEAT:     {renames, []place{{0, 1}, {2, 3}}, none},
	sysRenameat2:             {renames, []place{{0, 1}, {2, 3}}, none},
	syscall.SYS_EXECVE:       {executes, first, 1},
	sysExecveat:              {executes, firstAt, 2},
}

// filter hands the watched calls to the supervisor. The ways round it, io_uring and the 32-bit calls, do not exist.
func filter() []syscall.SockFilter {
	const (
		numberAt, architectureAt, argumentsAt = 0, 4, 16
		amd64, firstOfX32                     = 0xc000003e, 0x40000000
	)
	load := func(offset int) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS, K: uint32(offset)}
	}
	skip := func(test uint16, value uint32, ifSo, ifNot uint8) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_JMP | test, K: value, Jt: ifSo, Jf: ifNot}
	}
	answer := func(value uint32) syscall.SockFilter { return syscall.SockFilter{Code: syscall.BPF_RET, K: value} }
	allow, notify, missing := answer(0x7fff0000), answer(0x7fc00000), answer(0x50000|uint32(syscall.ENOSYS))

	program := []syscall.SockFilter{
		load(architectureAt), skip(syscall.BPF_JEQ, amd64, 1, 0), missing,
		load(numberAt), skip(syscall.BPF_JGE, firstOfX32, 0, 1), missing,
		skip(syscall.BPF_JEQ, sysUringOpen, 0, 1), missing,
	}
	for _, number := range slices.Sorted(maps.Keys(watchedCalls)) {
		handling := []syscall.SockFilter{notify}
		if number == syscall.SYS_OPEN || number == syscall.SYS_OPENAT {
			flags := load(argumentsAt + 8*watchedCalls[number].extra)
			handling = []syscall.SockFilter{flags, skip(syscall.BPF_JSET, syscall.O_DIRECTORY|openPath, 0, 1), allow, notify}
		}
		program = append(append(program, skip(syscall.BPF_JEQ, number, 0, uint8(len(handling)))), handling...)
	}
	return append(program, allow)
}
