package files

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/fault"
)

const (
	maxInspected      = 50_000
	maxAttributeBytes = 8 << 10
)

// Inspection mirrors GuestInspection in hostd/channel/guest-replies.ts.
type Inspection struct {
	Entry
	Path  string `json:"path"`
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Where a symbolic link leads in the end, by its whole path. Nil for one that leads nowhere.
	Destination *Entry            `json:"destination"`
	Attributes  map[string]string `json:"attributes"`
}

// inspector remembers names, each of which costs a reading of /etc/passwd or /etc/group.
type inspector struct {
	names map[[2]uint32][2]string
	found []Inspection
}

// Inspect describes the target itself at depth 0, and otherwise what is in it, down to that depth.
func Inspect(target Target, depth int) ([]Inspection, error) {
	i := inspector{names: map[[2]uint32][2]string{}}
	err := target.With(func(path string, _ account.Account) error {
		if depth == 0 {
			return i.add(path)
		}
		return i.addContent(path, depth)
	})
	return i.found, err
}

func (i *inspector) addContent(folder string, depth int) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := folder + "/" + entry.Name()
		err := i.add(path)
		if err == nil && depth > 1 && entry.IsDir() && !slices.Contains(kernelFolders, filepath.Clean(path)) {
			err = i.addContent(path, depth-1)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // removed since the folder was read
			return err
		}
	}
	return nil
}

func (i *inspector) add(path string) error {
	if len(i.found) == maxInspected {
		return fault.New(fault.TooLarge, "the listing has more than %d entries; ask for less depth, or use a command", maxInspected)
	}
	status, err := statusOf(path, os.Lstat)
	if err != nil {
		return err
	}
	names := i.namesOf(status.UID, status.GID)
	found := Inspection{Entry: status.Entry, Path: status.Path, Owner: names[0], Group: names[1], Attributes: userAttributes(path)}
	if status.Type == "symlink" {
		found.Destination = destinationOf(path)
	}
	i.found = append(i.found, found)
	return nil
}

func (i *inspector) namesOf(uid, gid uint32) [2]string {
	names, isKnown := i.names[[2]uint32{uid, gid}]
	if isKnown {
		return names
	}
	names = [2]string{strconv.Itoa(int(uid)), strconv.Itoa(int(gid))}
	if entry, err := user.LookupId(names[0]); err == nil {
		names[0] = entry.Username
	}
	if entry, err := user.LookupGroupId(names[1]); err == nil {
		names[1] = entry.Name
	}
	i.names[[2]uint32{uid, gid}] = names
	return names
}

func destinationOf(link string) *Entry {
	path, err := filepath.EvalSymlinks(link)
	if err != nil {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	entry := entryOf(path, info)
	return &entry
}

// userAttributes leaves out what cannot be read or does not fit, since a filesystem need not have attributes at all.
func userAttributes(path string) map[string]string {
	attributes := map[string]string{}
	if size, err := syscall.Listxattr(path, nil); err != nil || size == 0 {
		return attributes
	}
	room := make([]byte, maxAttributeBytes)
	size, _ := syscall.Listxattr(path, room)
	for name := range strings.SplitSeq(string(room[:max(0, size)]), "\x00") {
		if !strings.HasPrefix(name, "user.") || len(room) == 0 {
			continue
		}
		if size, err := syscall.Getxattr(path, name, room); err == nil {
			attributes[name], room = string(room[:size]), room[size:]
		}
	}
	return attributes
}

func (d *draft) setAttributes(attributes map[string]string) error {
	for name, value := range attributes {
		if err := syscall.Setxattr(d.procPath(), name, []byte(value), 0); err != nil {
			return fault.New(fault.Invalid, "%q cannot have the attribute %q: %v", d.file.Name(), name, err)
		}
	}
	return nil
}
