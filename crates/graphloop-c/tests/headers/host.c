// graphloop.h alone, twice, and with no CUDA header in reach.

#include <graphloop/graphloop.h>
#include <graphloop/graphloop.h>

graphloop_status wait_for(graphloop_stream *stream);
graphloop_status wait_for(graphloop_stream *stream) {
  return GRAPHLOOP_HERE(graphloop_stream_synchronize(stream));
}
