// Package fault gives errors the codes that protocol/guest.ts lists.
package fault

import (
	"errors"
	"fmt"
	"syscall"
)

const (
	Invalid           = "invalid_request"
	PermissionDenied  = "permission_denied"
	FileNotFound      = "file_not_found"
	ProcessNotFound   = "process_not_found"
	ServiceNotFound   = "service_not_found"
	UploadNotFound    = "upload_not_found"
	ContextNotFound   = "context_not_found"
	ExecutionNotFound = "execution_not_found"
	InputClosed       = "input_closed"
	ServiceNotReady   = "service_not_ready"
	FileConflict      = "file_conflict"
	DiskFull          = "disk_full"
	BadRange          = "range_not_satisfiable"
	ResultExpired     = "result_expired"
	TooLarge          = "too_large"
	PortClosed        = "port_closed"
	Busy              = "sandbox_busy"
	Failed            = "guest_error"
)

const maxMessageBytes = 1000

type Fault struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (f *Fault) Error() string { return f.Message }

func New(code, format string, values ...any) *Fault {
	message := fmt.Sprintf(format, values...)
	// The middle goes, since a cause comes after the path that it is about.
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes/2] + "…" + message[len(message)-maxMessageBytes/2:]
	}
	return &Fault{Code: code, Message: message}
}

var codeOfErrno = map[syscall.Errno]string{
	syscall.ENOENT:       FileNotFound,
	syscall.EACCES:       PermissionDenied,
	syscall.EPERM:        PermissionDenied,
	syscall.EROFS:        PermissionDenied,
	syscall.ENOSPC:       DiskFull,
	syscall.EDQUOT:       DiskFull,
	syscall.EISDIR:       FileConflict,
	syscall.ENOTDIR:      FileConflict,
	syscall.ENOTEMPTY:    FileConflict,
	syscall.EEXIST:       FileConflict,
	syscall.EBUSY:        FileConflict,
	syscall.EXDEV:        FileConflict,
	syscall.ELOOP:        FileConflict,
	syscall.ENAMETOOLONG: Invalid,
	syscall.EINVAL:       Invalid,
}

// Of classifies any error by the system error inside it.
func Of(err error) *Fault {
	var known *Fault
	if errors.As(err, &known) {
		return known
	}
	var errno syscall.Errno
	if errors.As(err, &errno) && codeOfErrno[errno] != "" {
		return New(codeOfErrno[errno], "%v", err)
	}
	return New(Failed, "%v", err)
}
