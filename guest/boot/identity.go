package boot

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"unsafe"
)

// Identity is what makes a clone differ from the base that it was restored from.
type Identity struct {
	Hostname  string `json:"hostname"`
	MachineID string `json:"machineId"`
	Entropy   []byte `json:"entropy"`
	// Authority is the certificate, as PEM, that signs for the connections that hostd opens.
	Authority string `json:"authority"`
}

func SetClock(unixMs int64) error {
	now := syscall.NsecToTimeval(unixMs * 1e6)
	return syscall.Settimeofday(&now)
}

func (i Identity) Assume() error {
	return errors.Join(syscall.Sethostname([]byte(i.Hostname)), i.writeFiles(), trust(i.Authority))
}

// writeFiles leaves a disk that already has this identity alone, as its user may have edited the files.
func (i Identity) writeFiles() error {
	if current, err := os.ReadFile("/etc/machine-id"); err == nil && string(current) == i.MachineID+"\n" {
		return nil
	}
	hosts, _ := os.ReadFile("/etc/hosts") // an image need not have it
	return errors.Join(
		overwrite("/etc/hostname", i.Hostname+"\n", 0o644),
		overwrite("/etc/hosts", withHostname(string(hosts), i.Hostname), 0o644),
		overwrite("/etc/machine-id", i.MachineID+"\n", 0o444),
	)
}

// overwrite does not empty the file first, which would make ext4 free its block and write out a new one.
func overwrite(path, text string, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if size, _ := file.Seek(0, io.SeekEnd); err == nil && size > int64(len(text)) { // what cannot seek has no rest
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}

// withHostname keeps the lines that a user has added.
func withHostname(hosts, hostname string) string {
	ours := []string{"127.0.0.1 localhost\n", "::1 localhost\n", "127.0.1.1 " + hostname + "\n"}
	theirs := slices.DeleteFunc(strings.SplitAfter(hosts, "\n"), func(line string) bool {
		return slices.Contains(ours, line) || strings.HasPrefix(line, "127.0.1.1 ")
	})
	return strings.Join(append(ours, theirs...), "")
}

// Reseed makes this guest's random numbers differ from those of any other copy of it.
func (i Identity) Reseed() error {
	const addEntropy, reseedGenerator = 0x40085203, 0x5207
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	pool := struct {
		bits, size int32
		bytes      [32]byte
	}{bits: 256, size: 32}
	copy(pool.bytes[:], i.Entropy)
	if err := ioctl(random.Fd(), addEntropy, unsafe.Pointer(&pool)); err != nil {
		return err
	}
	return ioctl(random.Fd(), reseedGenerator, nil)
}
