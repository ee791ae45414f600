// Package account looks up the guest's users.
package account

import (
	"cmp"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"catnap/guest/fault"
)

type Account struct {
	Name, Home string
	// Folder is where commands start, and where relative paths do.
	Folder   string
	UID, GID uint32
	Groups   []uint32
}

type fileVersion struct {
	inode   uint64
	changed syscall.Timespec
}

// Parsing both files for every command would cost an emulated guest several milliseconds.
var cache struct {
	sync.Mutex
	versions [2]fileVersion
	accounts map[string]Account

	defaultUser, folder string
}

// SetDefaults names the user of calls that name none, and the folder that takes the place of each user's home.
func SetDefaults(user, folder string) {
	cache.Lock()
	defer cache.Unlock()
	if user != cache.defaultUser || folder != cache.folder {
		cache.defaultUser, cache.folder, cache.accounts = user, folder, nil
	}
}

func versionOf(path string) fileVersion {
	var status syscall.Stat_t
	_ = syscall.Stat(path, &status) // a missing file has the zero version, and the lookup reports it
	return fileVersion{status.Ino, status.Ctim}
}

// Lookup takes what a Dockerfile's USER does: a name or a number, and after a colon a group's. Empty is the default user.
func Lookup(name string) (Account, error) {
	cache.Lock()
	defer cache.Unlock()
	versions := [2]fileVersion{versionOf("/etc/passwd"), versionOf("/etc/group")}
	if cache.accounts == nil || versions != cache.versions {
		cache.versions, cache.accounts = versions, map[string]Account{}
	}
	if known, ok := cache.accounts[name]; ok {
		return known, nil
	}
	found, err := find(cmp.Or(name, cache.defaultUser, "user"))
	if err != nil {
		return Account{}, err
	}
	found.Folder = found.Home
	if cache.folder != "" {
		owner, _ := find(cmp.Or(cache.defaultUser, "user")) // without that user, "~" is the root folder
		found.Folder = owner.Resolve(cache.folder)
	}
	cache.accounts[name] = found
	return found, nil
}

func find(both string) (Account, error) {
	name, group, hasGroup := strings.Cut(both, ":")
	found, err := findUser(name)
	if err != nil || !hasGroup {
		return found, err
	}
	if entry, err := user.LookupGroup(group); err == nil {
		group = entry.Gid
	} else if !isNumber(group) {
		return Account{}, fault.New(fault.Invalid, "the sandbox has no group %q in /etc/group", group)
	}
	found.GID, found.Groups = parseID(group), nil
	return found, nil
}

// findUser needs no entry for root or for a number, since an image need not have /etc/passwd.
func findUser(name string) (Account, error) {
	entry, err := user.Lookup(name)
	if err != nil && isNumber(name) {
		entry, err = user.LookupId(name)
	}
	switch {
	case err == nil:
	case name == "root":
		return Account{Name: name, Home: "/"}, nil
	case isNumber(name):
		return Account{Name: name, Home: "/", UID: parseID(name)}, nil
	default:
		return Account{}, fault.New(fault.Invalid, "the sandbox has no user %q in /etc/passwd", name)
	}
	found := Account{Name: entry.Username, Home: cmp.Or(entry.HomeDir, "/"), UID: parseID(entry.Uid), GID: parseID(entry.Gid)}
	groups, _ := entry.GroupIds() // without /etc/group the user has its primary group alone
	for _, group := range groups {
		found.Groups = append(found.Groups, parseID(group))
	}
	return found, nil
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

func parseID(text string) uint32 {
	const nobody = 65534
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nobody
	}
	return uint32(id)
}

// Resolve takes a relative path from Folder, and one that starts with ~/ from Home. It does not clean
// the path, since ".." after a symbolic link is for the kernel to resolve.
func (a Account) Resolve(path string) string {
	switch {
	case path == "":
		return a.Folder
	case path == "~":
		return a.Home
	case path[0] == '/':
		return path
	case strings.HasPrefix(path, "~/"):
		return strings.TrimSuffix(a.Home, "/") + path[1:]
	}
	return strings.TrimSuffix(a.Folder, "/") + "/" + path
}
