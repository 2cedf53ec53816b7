// Package images keeps containerd supplied with the images of a folder of
// archives and lists. It uses containerd's gRPC services, since the client
// library would double the size of the agent.
package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/k3join/k3join/internal/statefile"
	"github.com/k3join/k3join/pkg/cri/internal/filestamp"
)

const (
	maxParallel = 4
	// loadTimeout ends the wait for a containerd that hangs. Finished imports are kept.
	loadTimeout = 2 * time.Hour
)

// Config describes a folder.
type Config struct {
	Dir        string
	RecordFile string
	Program    string   // "k3s" or "rke2"
	Registries []string // under each of which an archive's images are also named
	Log        logrus.FieldLogger
}

// Folder is a folder of images, and the containerd that they go to.
type Folder struct {
	Config
	conn   grpc.ClientConnInterface
	images imagesapi.ImagesClient
	cri    runtimeapi.ImageServiceClient

	mu         sync.Mutex // one load at a time
	complaints sync.Map   // those that have been logged
}

// NewFolder returns a Folder that has done nothing yet.
func NewFolder(conn grpc.ClientConnInterface, config Config) *Folder {
	return &Folder{Config: config, conn: conn, images: imagesapi.NewImagesClient(conn), cri: runtimeapi.NewImageServiceClient(conn)}
}

// Load imports the archives that containerd lacks, and sets the pins. When it returns,
// CRI shows their images. It logs what is wrong with a file or an image, and fails only
// if containerd is gone. It pulls nothing: a registry that is down must not hold up the node.
func (f *Folder) Load(ctx context.Context) error {
	_, err := f.load(ctx, f.scan())
	if containerdIsGone(ctx, err) {
		return err
	} else if err != nil {
		f.Log.Errorf("images: %v", err)
	}
	return nil
}

func containerdIsGone(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || status.Code(err) == codes.Unavailable)
}

// load returns the listed images that are yet to be pulled.
func (f *Folder) load(ctx context.Context, found contents) (missing []string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, cancel := context.WithTimeout(inNamespace(ctx), loadTimeout)
	defer cancel()
	before, err := f.catalog(ctx)
	if err != nil {
		return nil, err
	}
	images, err := f.importAll(ctx, found.archives, before)
	if err != nil {
		return nil, err
	}
	wanted, err := f.nameAll(ctx, images, before)
	if err != nil {
		return nil, err
	}
	present, err := f.catalog(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range f.readLists(found.lists) {
		wanted[name] = true
		if present[name] == nil {
			missing = append(missing, name)
		}
	}
	return missing, f.pin(ctx, present, wanted)
}

// importAll returns the images of all the archives, in their order.
func (f *Folder) importAll(ctx context.Context, archives []string, present catalog) ([]image, error) {
	earlier, _ := statefile.Read[map[string]outcome](f.RecordFile, recordVersion) // a lost record only costs an import
	results := make([]outcome, len(archives))
	var imports errgroup.Group
	imports.SetLimit(min(maxParallel, runtime.GOMAXPROCS(0)))
	for i, path := range archives {
		imports.Go(func() (err error) {
			results[i], err = f.refresh(ctx, path, earlier[path], present)
			return err
		})
	}
	err := imports.Wait()
	var images []image
	outcomes := map[string]outcome{}
	for i, path := range archives {
		images, outcomes[path] = append(images, results[i].Images...), results[i]
	}
	if len(outcomes)+len(earlier) > 0 {
		if err := statefile.Write(f.RecordFile, recordVersion, outcomes); err != nil {
			f.Log.Warnf("images: the archives will be imported again at the next start: %v", err)
		}
	}
	return images, err
}

// refresh imports an archive, unless it is unchanged and containerd still has its images.
// The images of the outcome are all in containerd.
func (f *Folder) refresh(ctx context.Context, path string, earlier outcome, present catalog) (outcome, error) {
	kept := slices.DeleteFunc(slices.Clone(earlier.Images), func(img image) bool { return !present.has(img.anchor(), img) })
	stamp, err := filestamp.Of(path)
	unchanged := err == nil && stamp == earlier.Stamp
	switch {
	case unchanged && earlier.Damage != "":
		return f.damaged(path, outcome{Stamp: stamp, Images: kept, Damage: earlier.Damage}), nil
	case unchanged && len(kept) == len(earlier.Images):
		return earlier, nil
	}
	defer debug.FreeOSMemory() // an idle agent would hold the buffers for minutes
	began := time.Now()
	images, err := f.importArchive(ctx, path)
	switch {
	case err == nil:
		f.Log.WithField("images", len(images)).Infof("imported %s in %s", path, time.Since(began).Round(time.Millisecond))
		return outcome{Stamp: stamp, Images: images}, nil
	case containerdIsGone(ctx, err):
		return outcome{Images: kept}, err
	case isDamage(err):
		return f.damaged(path, outcome{Stamp: stamp, Images: kept, Damage: err.Error()}), nil
	default:
		f.Log.Errorf("images: importing %s: %v", path, err)
		return outcome{Images: kept}, nil // with no stamp, it is tried again
	}
}

// isDamage reports whether the archive's bytes are to blame, and not the disk or containerd.
func isDamage(err error) bool {
	_, fromContainerd := status.FromError(err)
	_, fromDisk := errors.AsType[*fs.PathError](err)
	return !fromContainerd && !fromDisk
}

func (f *Folder) damaged(path string, result outcome) outcome {
	f.complain("%s (%d bytes) is not a usable image archive: %s; save it again, by image name, or remove it", path, result.Stamp.Size, result.Damage)
	return result
}

// complain logs a fault of a file once, and not again at each change to another.
func (f *Folder) complain(format string, args ...any) {
	message := "images: " + fmt.Sprintf(format, args...)
	if _, said := f.complaints.LoadOrStore(message, true); !said {
		f.Log.Error(message)
	}
}

// nameAll gives the images all their names, and returns those. Of two that claim a tag, the later gets it.
func (f *Folder) nameAll(ctx context.Context, images []image, before catalog) (map[string]bool, error) {
	wanted, changed := map[string]bool{}, map[string]image{}
	for _, img := range images {
		for _, name := range f.namesOf(img) {
			wanted[name], changed[name] = true, img
		}
	}
	maps.DeleteFunc(changed, before.has)
	var names errgroup.Group
	names.SetLimit(maxParallel)
	for name, img := range changed {
		names.Go(func() (err error) {
			if name != img.anchor() { // the import has made that one
				err = f.name(ctx, name, img)
			}
			if err == nil && img.RunsHere {
				err = f.awaitVisible(ctx, name, img)
			}
			if err == nil || containerdIsGone(ctx, err) {
				return err
			}
			f.Log.Errorf("images: naming %s: %v", name, err)
			return nil
		})
	}
	return wanted, names.Wait()
}
