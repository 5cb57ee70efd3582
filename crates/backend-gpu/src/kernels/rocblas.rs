//! rocBLAS's int8 matrix product, which is used only after it has given known answers.

use std::ffi::{c_int, c_uint, c_void};
use std::rc::Rc;

use bytemuck::cast_slice;
use truenear_device::Result;

use super::tensile;
use crate::driver::api::{Handle, Status, calls};
use crate::driver::buffer::{DeviceBuffer, Heap};
use crate::driver::rocm::{Rocm, folder_of};
use crate::driver::{Context, Stream};

const AS_IS: c_int = 111;
const TRANSPOSED: c_int = 112;
const INT8: c_int = 160;
const INT32: c_int = 162;
const STANDARD_ALGORITHM: c_int = 0;

calls!(RocblasCalls {
    create = "rocblas_create_handle"(*mut Handle);
    set_stream = "rocblas_set_stream"(Handle, Handle);
    destroy = "rocblas_destroy_handle"(Handle);
    // After the shape and alpha, each matrix is an address, a type and a stride. Beta comes before the third.
    gemm = "rocblas_gemm_ex"(
        Handle, c_int, c_int, c_int, c_int, c_int, *const c_void, u64, c_int, c_int, u64, c_int, c_int,
        *const c_void, u64, c_int, c_int, u64, c_int, c_int, c_int, c_int, i32, c_uint
    );
});

/// `products[query][row] = query_codes[query] · row_codes[row]`, all packed row by row on the device.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Product {
    pub rows: u32,
    pub queries: u32,
    pub code_bytes: u32,
    pub row_codes: u64,
    pub query_codes: u64,
    pub products: u64,
}

pub(crate) struct Rocblas {
    context: Rc<Context>,
    calls: RocblasCalls,
    handle: Handle,
}

impl Rocblas {
    /// It queues its work on `stream`, which must outlive it. The check overwrites `workspace`.
    pub fn open(
        rocm: &Rocm,
        architecture: &str,
        heap: &Heap,
        stream: &Stream,
        workspace: &DeviceBuffer,
    ) -> Result<Self, String> {
        let library = rocm.load(&format!("librocblas.so.{}", rocm.rocblas_major))?;
        let calls = RocblasCalls::bind(library, 0).map_err(|symbol| format!("it lacks {symbol}"))?;
        let folder = folder_of(library, "rocblas_gemm_ex").ok_or("its folder is unknown")?;
        tensile::check(&folder, std::env::var_os(tensile::VARIABLE).map(Into::into), architecture)?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: `handle` is a valid place for the answer.
        check(unsafe { (calls.create)(&mut handle) }, "starting")?;
        let rocblas = Self { context: heap.context.clone(), calls, handle };
        // SAFETY: both handles are live.
        check(unsafe { (rocblas.calls.set_stream)(handle, stream.handle()) }, "choosing a stream")?;
        // The long codes have sums that float32 would round.
        for (rows, queries, code_bytes) in [(384, 144, 64), (128, 16, 4160)] {
            rocblas.check_answers([rows, queries, code_bytes], heap, stream, workspace)?;
        }
        Ok(rocblas)
    }

    /// # Safety
    /// The three matrices must be whole and apart, and stay valid until the product has run.
    pub unsafe fn multiply(&self, product: &Product) -> Result<(), String> {
        let &Product { row_codes, query_codes, products, .. } = product;
        let [m, n, k] = [product.rows, product.queries, product.code_bytes].map(|size| size as c_int);
        let (one, zero) = (std::ptr::from_ref(&1i32).cast(), std::ptr::from_ref(&0i32).cast());
        // rocBLAS reads matrices column by column, so it sees each of ours transposed.
        #[rustfmt::skip]
        // SAFETY: the scalars are read before the call returns, and the caller vouches for the matrices.
        let status = unsafe {
            (self.calls.gemm)(
                self.handle, TRANSPOSED, AS_IS, m, n, k,
                one, row_codes, INT8, k, query_codes, INT8, k,
                zero, products, INT32, m, products, INT32, m,
                INT32, STANDARD_ALGORITHM, 0, 0,
            )
        };
        check(status, "multiplying")
    }

    fn check_answers(
        &self,
        [rows, queries, width]: [usize; 3],
        heap: &Heap,
        stream: &Stream,
        workspace: &DeviceBuffer,
    ) -> Result<(), String> {
        // Large values, with one sign in each row, so that nothing cancels.
        let level = |at: usize| {
            (127 - ((at as u32).wrapping_mul(0x9e37_79b9) >> 27) as i8) * [1, -1, 1][at / width % 3]
        };
        let codes: Vec<i8> = (0..(rows + queries) * width).map(level).collect();
        let (row_codes, query_codes) = codes.split_at(rows * width);
        let dot = |a: &[i8], b: &[i8]| a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
        let of_query = |query| row_codes.chunks(width).map(move |row| dot(query, row));
        let expected: Vec<i32> = query_codes.chunks(width).flat_map(of_query).collect();

        let (base, bytes) = (workspace.address(), size_of_val(&expected[..]));
        let mut answers = heap.pinned(bytes + codes.len()).map_err(|error| error.to_string())?;
        answers.fill(0, &[&vec![0x55; bytes], cast_slice(&codes)].concat());
        answers.send(0..bytes + codes.len(), workspace, 0, stream).map_err(|error| error.to_string())?;
        let product = Product {
            rows: rows as u32,
            queries: queries as u32,
            code_bytes: width as u32,
            row_codes: base + bytes as u64,
            query_codes: base + (bytes + row_codes.len()) as u64,
            products: base,
        };
        // SAFETY: the copy above covered all three matrices, and the workspace waits for work when dropped.
        unsafe { self.multiply(&product) }?;
        answers.receive(workspace, bytes, stream).map_err(|error| error.to_string())?;
        self.context.drain();
        if cast_slice::<u8, i32>(answers.part(0..bytes)) != expected {
            return Err("it failed its self-check: a test product was wrong".into());
        }
        Ok(())
    }
}

impl Drop for Rocblas {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: the handle is its own, and no work still uses it.
        unsafe { (self.calls.destroy)(self.handle) };
    }
}

fn check(status: Status, doing: &str) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("it failed with status {status} while {doing}")) }
}
